"use strict";
// The workers' tracks and the arena, on one time axis. Canvases, since there can be 100,000 calls.
{
  const GUTTER = 84;
  const AXIS = 20;
  const TRACK = Math.max(12, Math.min(30, Math.floor(480 / timeline.tracks.length)));
  const ARENA = 110;
  const end = Math.max(1, timeline.end);
  const arenaTop = timeline.blocks.reduce((top, block) => Math.max(top, block[3] + block[4]), 1);

  let [from, to] = [0, end];  // In view, in nanoseconds.
  let drag = null;            // The two ends of a drag, in pixels.

  const plotWidth = () => Math.max(1, byId("timeline").clientWidth - GUTTER);
  const timeAt = (x) => from + ((x - GUTTER) / plotWidth()) * (to - from);
  const themed = (name) => getComputedStyle(document.body).getPropertyValue(name);

  // A call is [kernel, start, end, track], and a block is [kernel, start, end, offset, bytes].
  // `rows` gives an item's top and height.
  const tracks = {
    canvas: byId("timeline"),
    height: AXIS + TRACK * timeline.tracks.length,
    items: timeline.calls,
    rows: (call) => [AXIS + TRACK * call[3] + 1, TRACK - 2],
    explain: (call) => `this call: ${duration((call[2] - call[1]) / 1e6)}`,
    decorate: drawAxis,
  };
  const arenaY = (offset) => ARENA - 6 - (offset / arenaTop) * (ARENA - 18);
  const arena = {
    canvas: byId("arena"),
    height: ARENA,
    items: timeline.blocks,
    rows: ([, , , offset, bytes]) =>
      [arenaY(offset + bytes), Math.max(1, arenaY(offset) - arenaY(offset + bytes) - 0.5)],
    explain: (block) => `its result: ${size(block[4])} at offset ${size(block[3])}`,
    decorate: drawLiveBytes,
  };

  function drawAxis(pen, xOf) {
    timeline.tracks.forEach((name, track) => pen.fillText(name, 0, AXIS + TRACK * (track + 0.5), GUTTER - 6));
    const step = roundStep(to - from, Math.max(2, plotWidth() / 110));
    const [scale, unit] = to >= 1e6 ? [1e6, "ms"] : [1e3, "\u00b5s"];
    for (let tick = Math.ceil(from / step); tick * step < to; ++tick) {
      pen.fillRect(xOf(tick * step), 2, 1, AXIS - 4);
      pen.fillText(`${Number(((tick * step) / scale).toFixed(6))} ${unit}`, xOf(tick * step) + 4, 9);
    }
  }

  function drawLiveBytes(pen, xOf) {
    pen.fillText("arena and", 0, ARENA / 2 - 4);
    pen.fillText("scratch", 0, ARENA / 2 + 10);
    if (timeline.blocks.length === 0) return pen.fillText("No tensor passes between kernels.", GUTTER, ARENA / 2);
    pen.fillText(size(arenaTop), 0, arenaY(arenaTop));
    pen.fillText("0", 0, arenaY(0));
    pen.beginPath();
    let y = arenaY(0);
    for (const [time, bytes] of timeline.levels) {
      pen.lineTo(xOf(time), y);
      pen.lineTo(xOf(time), (y = arenaY(bytes)));
    }
    pen.strokeStyle = themed("--text");
    pen.stroke();
  }

  function draw(strip) {
    const { canvas, height } = strip;
    canvas.style.height = `${height}px`;
    const width = plotWidth();
    canvas.width = (GUTTER + width) * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";
    const xOf = (time) => GUTTER + Math.max(0, Math.min(1, (time - from) / (to - from))) * width;

    const ink = themed("--text");
    for (const item of strip.items) {
      if (item[2] < from || item[1] > to) continue;
      const kernel = kernels[item[0]];
      const [top, tall] = strip.rows(item);
      const left = xOf(item[1]);
      const wide = xOf(item[2]) - left;
      pen.globalAlpha = !state.matching.has(kernel) ? 0.12 : strip === arena ? 0.5 : 1;
      pen.fillStyle = kernel === state.selected ? ink : colourOf(kernel.op);
      pen.fillRect(left, top, wide > 3 ? wide - 0.7 : Math.max(wide, 0.3), tall);
      if (strip === tracks && wide > 60) {
        pen.fillStyle = kernel === state.selected ? themed("--card") : "#fff";
        const letters = Math.floor((wide - 8) / 6.5);
        const name = kernel.name.length > letters ? `${kernel.name.slice(0, letters - 1)}\u2026` : kernel.name;
        pen.fillText(name, left + 4, top + tall / 2, wide - 8);
      }
    }
    pen.globalAlpha = 1;
    pen.fillStyle = themed("--quiet");
    strip.decorate(pen, xOf);
    if (drag) {
      pen.globalAlpha = 0.25;
      pen.fillRect(drag[0], 0, drag[1] - drag[0], height);
    }
  }

  const drawBoth = () => [tracks, arena].forEach(draw);

  function show(start, length) {
    length = Math.min(end, Math.max(100, length));
    from = Math.max(0, Math.min(end - length, start));
    to = from + length;
    drawBoth();
  }

  function itemAt(strip, x, y) {
    const [time, slack] = [timeAt(x), (to - from) / plotWidth() / 2];
    return x < GUTTER ? undefined : strip.items.findLast((item) => {
      if (time < item[1] - slack || time > item[2] + slack) return false;
      const [top, tall] = strip.rows(item);
      return y >= top && y <= top + tall;
    });
  }

  for (const strip of [tracks, arena]) {
    const place = (event) => {
      const box = strip.canvas.getBoundingClientRect();
      return [event.clientX - box.left, event.clientY - box.top];
    };
    filled(strip.canvas, {
      pointerdown(event) {
        if (event.button === 0) drag = [place(event)[0], place(event)[0]];
      },
      pointermove(event) {
        const item = drag ? undefined : itemAt(strip, ...place(event));
        showTip(event, item && `${describe(kernels[item[0]])}\n${strip.explain(item)}`);
        if (!drag) return;
        drag[1] = place(event)[0];
        drawBoth();
      },
      pointerup(event) {
        if (!drag) return;
        const [left, right] = [drag[0], place(event)[0]].sort((a, b) => a - b);
        drag = null;
        if (right - left > 4) return show(timeAt(left), timeAt(right) - timeAt(left));
        const item = itemAt(strip, ...place(event));
        reveal(item ? kernels[item[0]] : null);
      },
      pointerleave(event) {
        showTip(event, "");
        if (!drag) return;
        drag = null;
        drawBoth();
      },
    }, []);
  }

  const buttons = {
    "earlier": (length) => show(from - length / 2, length),
    "later": (length) => show(from + length / 2, length),
    "zoom-in": (length) => show(from + length / 4, length / 2),
    "zoom-out": (length) => show(from - length / 2, length * 2),
    "zoom-reset": () => show(0, end),
  };
  for (const [id, press] of Object.entries(buttons)) byId(id).onclick = () => press(to - from);

  if (timeline.end < timeline.length) {
    byId("timeline-note").append(` Only its first ${duration(end / 1e6)} are drawn; --trace has all.`);
  }
  const legend = [...colours.keys()].map((op) => html("span", {}, swatch(op), op));
  if (profile.operators.length > colours.size) legend.push(html("span", {}, swatch(null), "others"));
  if (timeline.blocks.length > 0) legend.push(html("span", {}, "\u2500 live bytes"));
  byId("legend").append(...legend);
  addEventListener("resize", drawBoth);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawBoth);
  views.push(drawBoth);
}
