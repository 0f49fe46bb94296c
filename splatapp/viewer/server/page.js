// Sends the server the clicks and keys on the panel's own HTML, and whether the browser has a graphics card.
(() => {
  const send = (value) => {
    const uuid = document.querySelector("[data-commands]")?.dataset.commands;
    if (uuid) window.__viserMutable?.sendMessage({ type: "GuiUpdateMessage", uuid, updates: { value } });
  };
  const announceTab = (event) => {
    const tab = event.target.closest?.("[role=tab]");
    if (tab) send(`tab:${tab.textContent}`);
  };
  document.addEventListener("focusin", announceTab);
  document.addEventListener("click", announceTab);
  document.addEventListener("click", (event) => {
    const command = event.target.closest?.("[data-command]")?.dataset.command;
    if (command) send(command);
  });
  document.addEventListener("input", ({ target }) => {
    if (target.dataset.slides) send(`${target.dataset.slides}:${target.value}`);
  });
  document.addEventListener("keydown", (event) => {
    const command = { "[": "neighbour:-1", "]": "neighbour:1", Escape: "close" }[event.key];
    if (command && !event.target.closest?.("input[type=text]")) send(command);
  });

  const graphics = () => {
    const gl = window.__viserMutable.canvas.getContext("webgl2");
    const names = gl.getExtension("WEBGL_debug_renderer_info");
    const renderer = gl.getParameter(names ? names.UNMASKED_RENDERER_WEBGL : gl.RENDERER);
    return /swiftshader|llvmpipe|softpipe|software|basic render/i.test(renderer) ? "software" : "hardware";
  };

  // viser's splat geometry has 2D vertices, so three.js would log an error if it had to compute their bounds.
  const boundSplats = (renderer, scene) => {
    for (const { geometry, position } of scene.children) {
      if (geometry?.attributes.sortedIndex) geometry.boundingSphere ??= { center: position.clone(), radius: Infinity };
    }
  };

  // The server builds a new panel for each connection, so this runs again after a reconnect.
  let greeted = null;
  new MutationObserver(() => {
    const panel = document.querySelector("[data-commands]");
    if (!panel || panel.dataset.commands === greeted || !window.__viserMutable?.scene) return;
    greeted = panel.dataset.commands;
    window.__viserMutable.scene.onBeforeRender = boundSplats;
    document.title = `${panel.dataset.title} · splatapp`;
    send(`graphics:${graphics()}`);
  }).observe(document.body, { childList: true, subtree: true });
})();
