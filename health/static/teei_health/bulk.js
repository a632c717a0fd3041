/* Presses Continue until an operation on many runs has ended. A request that fails or times out is made again. */
"use strict";
(async () => {
    const form = document.getElementById("teei-advance");
    if (!form) return;

    const progress = document.getElementById("teei-progress"), stale = document.getElementById("teei-stale");
    const body = new URLSearchParams([...new FormData(form), ["_continue", ""]]), button = form.elements._continue;
    if (!form.hasAttribute("data-goes-on")) await new Promise((pressed) => (button.onclick = (event) => pressed(event.preventDefault())));
    button.remove();
    let stopped = false;
    form.addEventListener("submit", () => (stopped = true));

    while (!stopped) {
        const response = await fetch(location.pathname, { method: "POST", body }).catch(() => null);
        const text = await response?.text().catch(() => "");
        const fresh = new DOMParser().parseFromString(text ?? "", "text/html").getElementById(progress.id);
        if (stopped) return;
        // Without a bar, an answer below 500 asks for a login or refuses, and the page will say which.
        if (fresh ? fresh.hasAttribute("data-ended") : text && response.status < 500) return location.replace(location.pathname);
        stale.textContent = fresh ? "" : "The server is not answering. Trying again.";
        if (fresh) progress.replaceChildren(...fresh.childNodes);
        else await new Promise((resolve) => setTimeout(resolve, 2000));
    }
})();
