const search = document.getElementById("search");
const buttons = [...document.querySelectorAll(".filters button")];
const entries = [...document.querySelectorAll(".entry")].map((node) => ({
  node,
  text: node.textContent.toLowerCase(),
  tags: JSON.parse(node.dataset.tags),
}));
let chosen = null;

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  let shown = 0;
  for (const { node, text, tags } of entries) {
    node.hidden = (chosen && !tags.includes(chosen)) || !words.every((word) => text.includes(word));
    shown += !node.hidden;
  }
  for (const button of buttons) button.setAttribute("aria-pressed", button.value === chosen);
  document.getElementById("shown").textContent =
    shown < entries.length ? `${shown} of ${entries.length}` : "";
}

search?.addEventListener("input", filter);
for (const button of buttons) {
  button.addEventListener("click", () => {
    chosen = button.value === chosen ? null : button.value;
    filter();
  });
}

// In a notebook's frame, a plain link would load the notebook's own address.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link) return;
  event.preventDefault();
  const target = document.getElementById(link.getAttribute("href").slice(1));
  if (target.hidden) {
    search.value = "";
    chosen = null;
    filter();
  }
  target.scrollIntoView({ block: "center" });
  target.focus({ preventScroll: true });
});
