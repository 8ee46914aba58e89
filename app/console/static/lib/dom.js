// Builds elements. Strings only ever become text nodes, so nothing that a user wrote is parsed.

/** `h("p.note", {title: "…", onclick}, "text", child)`. Properties and empty children may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  return fill(element, ...rest);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** Gives `parent` these children and leaves in place those it has, with their focus and selection. */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}

/** Returns `draw(value)`, which rebuilds the content of `element` only when the value has changed. */
export function redrawn(element, render) {
  let drawn;
  return (value) => {
    const json = JSON.stringify(value);
    if (json !== drawn) fill(element, render(value));
    drawn = json;
  };
}

/** A long list, a page at a time. */
export function inPages(items, render, pageSize = 30) {
  const page = items.slice(0, pageSize).map((item) => render(item));
  const rest = items.slice(pageSize);
  if (!rest.length) return page;
  const onclick = () => {
    const next = inPages(rest, render, pageSize);
    more.replaceWith(...next);
    next[0].tabIndex = -1;
    next[0].focus();
  };
  const more = h("button.link", { onclick }, `Show more (${rest.length.toLocaleString("en")} left)`);
  return [...page, more];
}

/** A disclosure whose content is built when it is first opened. */
export function disclosure(selector, summary, render) {
  const body = h("div.disclosed");
  const details = h(selector, h("summary", summary), body);
  details.addEventListener("toggle", () => fill(body, render()), { once: true });
  return details;
}

export function field(label, control) {
  return h("label.field", h("span", label), control);
}

/** `options` are a list of values, or an object of labels by value. */
export function choice(label, options, value, onchange = null) {
  const entries = Array.isArray(options) ? options.map((option) => [option, option]) : Object.entries(options);
  const option = ([each, text]) => h("option", { value: each, selected: each === value }, text);
  return h("select", { ariaLabel: label, onchange }, entries.map(option));
}

export function form(selector, submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return h(selector, { onsubmit }, children);
}
