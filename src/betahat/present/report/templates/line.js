(() => {
  "use strict";
  const byId = (id) => document.getElementById(id);
  const { x, y, w, xName, yName } = JSON.parse(byId("line-data").textContent);
  const svg = byId("line-plot");
  const box = { left: 70, right: 700, top: 16, bottom: 390 };
  const sum = (term) => x.reduce((total, _, i) => total + w[i] * term(i), 0);
  const short = (value, digits) => String(Number(value.toPrecision(digits)));

  function padded(values, share) {
    const low = Math.min(...values);
    const high = Math.max(...values);
    const margin = (high - low || 1) * share;
    return [low - margin, high + margin];
  }
  const [x0, x1] = padded(x, 0.08);
  const [y0, y1] = padded(y, 0.2);
  const across = (value) => box.left + ((value - x0) / (x1 - x0)) * (box.right - box.left);
  const up = (value) => box.bottom - ((value - y0) / (y1 - y0)) * (box.bottom - box.top);

  function set(element, attributes) {
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
    return element;
  }
  function add(tag, attributes, text = "") {
    const element = document.createElementNS(svg.namespaceURI, tag);
    element.textContent = text;
    return svg.appendChild(set(element, attributes));
  }
  function ticks(low, high) {
    const rough = (high - low) / 6;
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
    const first = Math.ceil(low / step);
    return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
  }

  for (const value of ticks(x0, x1)) {
    add("line", { class: "axis", x1: across(value), x2: across(value), y1: box.top, y2: box.bottom });
    add("text", { x: across(value), y: box.bottom + 16, "text-anchor": "middle" }, short(value, 12));
  }
  for (const value of ticks(y0, y1)) {
    add("line", { class: "axis", x1: box.left, x2: box.right, y1: up(value), y2: up(value) });
    add("text", { x: box.left - 6, y: up(value) + 4, "text-anchor": "end" }, short(value, 12));
  }
  add("text", { x: (box.left + box.right) / 2, y: 430, "text-anchor": "middle" }, xName);
  add("text", { transform: "translate(16 203) rotate(-90)", "text-anchor": "middle" }, yName);

  const weight = sum(() => 1);
  const meanX = sum((i) => x[i]) / weight;
  const meanY = sum((i) => y[i]) / weight;
  const bestSlope = sum((i) => (x[i] - meanX) * (y[i] - meanY)) / sum((i) => (x[i] - meanX) ** 2);
  const best = (value) => meanY + bestSlope * (value - meanX);

  // The line is held by its height at two fixed places. It starts level, at the mean.
  const places = [0.15, 0.85].map((share) => x0 + share * (x1 - x0));
  const heights = [meanY, meanY];
  const slope = () => (heights[1] - heights[0]) / (places[1] - places[0]);
  const current = (value) => heights[0] + slope() * (value - places[0]);

  const squares = x.map(() => add("rect", { class: "square" }));
  x.forEach((_, i) => add("circle", { class: "point", cx: across(x[i]), cy: up(y[i]), r: 3.5 }));
  const line = add("line", { class: "line" });
  const grip = add("line", { class: "grip" });
  const handles = ["Left", "Right"].map((side) =>
    add("circle", { class: "handle", r: 9, tabindex: 0, role: "slider", "aria-label": `${side} end of the line` }));

  function show(id, value) {
    byId(id).textContent = short(value, 6);
    byId(id).dataset.value = value;
  }
  function draw() {
    const ends = { x1: across(x0), y1: up(current(x0)), x2: across(x1), y2: up(current(x1)) };
    set(line, ends);
    set(grip, ends);
    handles.forEach((handle, end) =>
      set(handle, { cx: across(places[end]), cy: up(heights[end]), "aria-valuenow": heights[end] }));
    squares.forEach((square, i) => {
      const [point, fitted] = [up(y[i]), up(current(x[i]))];
      const side = Math.abs(point - fitted);
      const width = (side * w[i] * x.length) / weight;
      const leftwards = y[i] > current(x[i]) === slope() > 0;
      set(square, { x: across(x[i]) - (leftwards ? width : 0), y: Math.min(point, fitted), width, height: side });
    });
    const sign = slope() < 0 ? "−" : "+";
    byId("line-equation").textContent = `${short(current(0), 5)} ${sign} ${short(Math.abs(slope()), 4)} × ${xName}`;
    show("line-sum", sum((i) => (y[i] - current(x[i])) ** 2));
  }

  function draggable(element, ends) {
    const height = (event) => {
      const pixel = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
      return y0 + ((box.bottom - pixel.y) / (box.bottom - box.top)) * (y1 - y0);
    };
    const move = (change) => {
      for (const end of ends) heights[end] = Math.min(y1, Math.max(y0, heights[end] + change));
      draw();
    };
    element.addEventListener("pointerdown", (press) => {
      let last = height(press);
      const drag = new AbortController();
      const until = { signal: drag.signal };
      addEventListener("pointermove", (event) => {
        move(height(event) - last);
        last = height(event);
      }, until);
      for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => drag.abort(), until);
    });
    element.addEventListener("keydown", (event) => {
      const direction = { ArrowUp: 1, ArrowDown: -1 }[event.key];
      if (direction) {
        event.preventDefault();
        move((direction * (y1 - y0)) / 200);
      }
    });
  }
  handles.forEach((handle, end) => draggable(handle, [end]));
  draggable(grip, [0, 1]);
  byId("line-best").addEventListener("click", () => {
    heights.splice(0, 2, ...places.map(best));
    draw();
  });
  show("line-minimum", sum((i) => (y[i] - best(x[i])) ** 2));
  draw();
})();
