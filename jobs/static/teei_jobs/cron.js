// Shows what a cron line means as it is typed. The server does the reading, so this cannot disagree with a save.
"use strict";

document.addEventListener("DOMContentLoaded", () => {
    const LIMITS = /^(start_time_|expires_|one_off$)/;

    for (const field of document.querySelectorAll(".teei-cron")) {
        const input = field.querySelector("input[type=text]");
        const preview = field.querySelector(".teei-preview");
        // From .../add/ or .../7/change/ to the preview of the same admin.
        const url = new URL(location.pathname.replace(/(add|[^/]+\/change)\/$/, "preview/"), location.origin);
        let timer, latest;

        async function refresh() {
            latest?.abort();
            const request = (latest = new AbortController());
            url.search = new URLSearchParams({ line: input.value, zone: field.dataset.zone });
            for (const [name, value] of new FormData(input.form)) {
                if (LIMITS.test(name)) url.searchParams.set(name, value);
            }
            try {
                // A redirect is the login page.
                const response = await fetch(url, { signal: request.signal, redirect: "error" });
                if (!response.ok) throw new Error(response.statusText);
                preview.innerHTML = await response.text();
            } catch {
                if (request.signal.aborted) return;
                preview.textContent = "The preview is not available. The line is still checked when you save.";
            }
        }

        // The admin's date picker fires no event of its own, but moves the focus to the field that it has filled.
        for (const event of ["input", "focusin"]) {
            input.form.addEventListener(event, ({ target }) => LIMITS.test(target.name) && refresh());
        }

        // Left in place, it would be the button that Enter presses.
        field.querySelector("[name=_preview]").remove();
        input.addEventListener("input", () => {
            field.closest(".form-row")?.querySelector(".errorlist")?.remove();
            field.closest(".form-row")?.classList.remove("errors");
            input.removeAttribute("aria-invalid");
            clearTimeout(timer);
            timer = setTimeout(refresh, 200);
        });
    }
});
