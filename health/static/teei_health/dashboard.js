/* Search, filter and refresh in place. Without this script every page still works, by ordinary requests. */
"use strict";
(() => {
    const live = document.getElementById("teei-live");
    if (!live?.dataset.every) return;

    const EVERY = live.dataset.every * 1000, PATIENCE = 10000, TYPING = 200;
    const [stale, spoken, auto, asOf] = ["stale", "spoken", "auto", "as-of"].map((id) => document.getElementById(`teei-${id}`));
    let timer, inFlight;

    const keyOf = (node) => node.id || node.dataset?.key || "";
    const summary = () => [...live.querySelectorAll("[data-speak]")].map((node) => node.textContent.trim());

    /* Change only what differs. A node that stays keeps its focus, typed text, tick, selection and open state. */
    function patch(old, fresh) {
        if (old.isEqualNode(fresh)) return;
        if (old.nodeType !== Node.ELEMENT_NODE) {
            old.nodeValue = fresh.nodeValue;
            return;
        }
        for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
            const value = fresh.getAttribute(name);
            if (name === "open" || value === old.getAttribute(name)) continue;
            value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
        }
        const kindOf = (node) => `${node.nodeName} ${keyOf(node)}`;
        const spare = new Map();
        for (const child of old.childNodes) spare.set(kindOf(child), [...(spare.get(kindOf(child)) ?? []), child]);
        const wanted = [...fresh.childNodes].map((child) => {
            const kept = spare.get(kindOf(child))?.shift();
            if (kept) patch(kept, child);
            return kept ?? child;
        });
        [...spare.values()].flat().forEach((child) => child.remove());
        wanted.forEach((child, place) => {
            if (old.childNodes[place] !== child) old.insertBefore(child, old.childNodes[place] ?? null);
        });
    }

    function show(page) {
        const focused = document.activeElement, before = summary();
        patch(live, page.getElementById(live.id));
        patch(asOf, page.getElementById(asOf.id));
        document.title = page.title;
        // Moving a node, as when a job gets worse, drops its focus.
        if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
        const news = summary().filter((line) => !before.includes(line));
        if (news.length) spoken.textContent = news.join(" ");
    }

    async function fetchPage(signal) {
        const response = await fetch(location.href, { headers: { "X-Refresh": "1" }, signal, redirect: "manual" })
            .catch(() => Promise.reject(new Error("The server is not answering.")));
        if (response.type === "opaqueredirect") throw new Error("You are logged out. Reload the page to log in.");
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        if (response.ok && page.getElementById(asOf.id)) return page;
        const hint = response.status >= 500 ? " The database may be down: manage.py health will say." : "";
        throw new Error(page.querySelector("[data-notice]")?.textContent ?? `The server answered ${response.status}.${hint}`);
    }

    function complain(why) {
        const text = why && `Not refreshed since ${asOf.querySelector("time").textContent}. ${why}`;
        if (stale.textContent !== text) stale.textContent = text;
        live.classList.toggle("teei-outdated", Boolean(why));
        if (why && !document.title.startsWith("Not refreshed")) document.title = `Not refreshed | ${document.title}`;
    }

    function cancel() {
        clearTimeout(timer);
        inFlight?.abort();
        inFlight = null;
    }

    function plan(wait) {
        if (auto.checked && !document.hidden) timer = setTimeout(refresh, wait);
    }

    async function refresh() {
        cancel();
        const mine = (inFlight = new AbortController()), started = performance.now();
        const giveUp = setTimeout(() => mine.abort(), PATIENCE);
        try {
            const page = await fetchPage(mine.signal);
            if (mine !== inFlight) return;
            show(page);
            complain("");
        } catch (error) {
            if (mine !== inFlight) return;
            complain(mine.signal.aborted ? "The server is not answering." : error.message);
        } finally {
            clearTimeout(giveUp);
        }
        // A slow page is asked for less often: the database it reads is also running the jobs.
        plan(Math.min(Math.max(EVERY, 5 * (performance.now() - started)), 6 * EVERY));
    }

    function search(form, wait) {
        cancel();
        timer = setTimeout(() => {
            const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value)).toString();
            history.replaceState(null, "", query ? `?${query}` : location.pathname);
            refresh();
        }, wait);
    }

    live.addEventListener("input", ({ target }) => {
        if (target.form?.id === "teei-filters") search(target.form, target.type === "search" ? TYPING : 0);
        if (target.id === "teei-all") live.querySelectorAll("[name=id]").forEach((box) => (box.checked = target.checked));
    });
    live.addEventListener("submit", (event) => {
        if (event.target.id !== "teei-filters") return;
        event.preventDefault();
        search(event.target, 0);
    });
    document.addEventListener("keydown", (event) => {
        const box = live.querySelector("[type=search]");
        if (event.key !== "/" || event.ctrlKey || event.metaKey || !box || event.target.matches("[type=search], [type=date], select")) return;
        event.preventDefault();
        box.focus();
    });
    document.addEventListener("visibilitychange", () => auto.checked && !document.hidden && refresh());
    auto.addEventListener("change", () => (auto.checked ? refresh() : cancel()));

    auto.parentElement.hidden = false;
    document.body.classList.add("teei-scripted");
    plan(EVERY);
})();
