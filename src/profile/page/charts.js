"use strict";
// The roofline plot and the batch sweep.
{
  const [LEFT, RIGHT, TOP, BOTTOM] = [58, 545, 14, 232];

  /** An axis has `ticks`, and `share` says how far along it a value lies. */
  function logAxis(values) {
    const low = Math.floor(Math.log10(values.reduce((a, b) => Math.min(a, b))));
    const high = Math.max(low + 1, Math.log10(2 * values.reduce((a, b) => Math.max(a, b))));
    const ticks = Array.from({ length: Math.floor(high) - low + 1 }, (_, i) => 10 ** (low + i));
    const share = (value) => (Math.log10(value) - low) / (high - low);
    return { ticks, share, least: 10 ** low, most: 10 ** high };
  }

  function linearAxis(most) {
    const step = roundStep(most, 5);
    const ticks = Array.from({ length: Math.ceil((1.1 * most) / step) + 1 }, (_, i) => i * step);
    return { ticks, share: (value) => value / ticks.at(-1) };
  }

  const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);

  /** Draws the grid, and returns the functions from values to coordinates. */
  function drawAxes(chart, across, acrossTitle, up, upTitle) {
    const x = (value) => LEFT + across.share(value) * (RIGHT - LEFT);
    const y = (value) => BOTTOM - up.share(value) * (BOTTOM - TOP);
    for (const tick of across.ticks) {
      chart.append(svg("path", { class: "grid", d: `M${x(tick)},${TOP}V${BOTTOM}` }),
                   label(x(tick), BOTTOM + 15, "middle", tick));
    }
    for (const tick of up.ticks) {
      chart.append(svg("path", { class: "grid", d: `M${LEFT},${y(tick)}H${RIGHT}` }),
                   label(LEFT - 6, y(tick) + 4, "end", withUnit(tick, ["", "k", "M", "G"])));
    }
    chart.append(
      label((LEFT + RIGHT) / 2, BOTTOM + 33, "middle", acrossTitle),
      svg("g", { transform: "rotate(-90)" }, label(-(TOP + BOTTOM) / 2, 10, "middle", upTitle)));
    return [x, y];
  }

  function drawRoofline(chart) {
    const plotted = kernels.filter((kernel) => kernel.gflops > 0 && kernel.flops * kernel.bytes > 0);
    if (plotted.length === 0) return chart.append(label(280, 130, "middle", "No kernel does arithmetic."));
    const intensity = (kernel) => kernel.flops / kernel.bytes;
    const { peak_gflops: peak, cache_gb_per_s: cache, memory_gb_per_s: memory } = profile.roofline;
    const roofs = [["cache", cache === memory ? null : cache], ["memory", memory]]
      .filter(([, rate]) => peak && rate);
    const across = logAxis([...plotted.map(intensity), ...roofs.map(([, rate]) => peak / rate)]);
    // Narrow types have higher peaks of their own.
    const narrowPeaks = [...new Set(plotted.map((kernel) => kernel.peak_gflops))].filter((rate) => rate > peak);
    const up = logAxis([...plotted.map((kernel) => kernel.gflops), ...narrowPeaks, ...(peak ? [peak] : [])]);
    const [x, y] = drawAxes(chart, across, "FLOPs a byte", up, "GFLOP/s");

    roofs.forEach(([name, rate], row) => {
      const start = Math.max(across.least, up.least / rate);
      const dashes = { class: "roof", "stroke-dasharray": name === "cache" ? "5 4" : null };
      chart.append(
        svg("path", { ...dashes, d: `M${x(start)},${y(start * rate)}L${x(peak / rate)},${y(peak)}H${RIGHT}` }),
        svg("path", { ...dashes, d: `M${RIGHT - 26},${BOTTOM - 12 - 15 * row}h22` }),
        label(RIGHT - 32, BOTTOM - 8 - 15 * row, "end", `${name} ${number(rate)} GB/s`));
    });
    if (roofs.length > 0) chart.append(label(LEFT + 6, y(peak) - 7, "start", `peak ${number(peak)} GFLOP/s`));
    for (const rate of narrowPeaks) {
      chart.append(
        svg("path", { class: "roof", "stroke-dasharray": "2 3", d: `M${LEFT},${y(rate)}H${RIGHT}` }),
        label(LEFT + 6, y(rate) - 7, "start", `narrow peak ${number(rate)} G/s`));
    }

    const dots = plotted.map((kernel) => chart.appendChild(svg("circle", {
      cx: x(intensity(kernel)),
      cy: y(kernel.gflops),
      r: 2.5 + 16 * Math.sqrt(kernel.share),
      style: `fill: ${colourOf(kernel.op)}`,
      click: () => reveal(kernel),
      ...tipped(() => describe(kernel)),
    })));
    views.push(() => dots.forEach((dot, i) => {
      dot.classList.toggle("dimmed", !state.matching.has(plotted[i]));
      dot.classList.toggle("selected", plotted[i] === state.selected);
    }));
  }

  function drawSweep(chart) {
    if (sweep.length === 0) return chart.append(label(280, 130, "middle", "Not measured on a simulated device."));
    const ticks = sweep.map((point) => point.batch);
    const across = { ticks, share: (batch) => (ticks.indexOf(batch) + 0.5) / ticks.length };
    const best = sweep.reduce((a, b) => (b.samples_per_second > a.samples_per_second ? b : a));
    const [x, y] = drawAxes(chart, across, "batch", linearAxis(best.samples_per_second), "samples/s");
    const place = (point) => [x(point.batch), y(point.samples_per_second)];
    chart.append(svg("polyline", { class: "curve", points: sweep.map(place).join(" ") }));
    for (const point of sweep) {
      const [cx, cy] = place(point);
      const text = `batch ${point.batch}\n${number(point.samples_per_second)} samples/s\n` +
                   `P50 ${duration(point.p50_ms)}`;
      chart.append(svg("circle", { cx, cy, r: 4.5, ...tipped(() => text) }));
      if (point === best) chart.append(label(cx, cy - 9, "middle", number(point.samples_per_second)));
    }
  }

  drawRoofline(byId("roofline"));
  drawSweep(byId("sweep"));
}
