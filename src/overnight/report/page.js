"use strict";

const drawn = JSON.parse(document.getElementById("drawn").textContent);
const choices = document.getElementById("axis");
const several = drawn.groups.length > 0;
const crowded = drawn.runs.length > 3;
const DASHES = ["solid", "dash", "dot", "dashdot", "longdash"];

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const runColour = (index) => colour(`run-${drawn.runs[index].colour}`);
// Plotly reads tags and links in its labels.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function isHighlighted(group) {
  const chosen = choices.elements.highlight?.value ?? "all";
  return chosen === "all" || (chosen === "best" ? group < 5 : group === Number(chosen));
}

function chosenAxis() {
  const kind = choices.elements.axis.value;
  if (kind === "tokens") return { title: "tokens", of: (points) => points.tokens };
  if (kind === "step") return { title: "steps", of: (points) => points.step };
  if (kind === "dollars") {
    const of = (points, run) => (run.price ? points.seconds.map((s) => (s * run.price) / 3600) : []);
    return { title: "dollars", tickprefix: "$", exponentformat: "none", of };
  }
  const longest = Math.max(...drawn.training.flatMap((chart) => chart.series).map((series) => series.seconds.at(-1) ?? 0));
  const [title, unit] = longest > 7200 ? ["hours", 3600] : longest > 300 ? ["minutes", 60] : ["seconds", 1];
  return { title, of: (points) => points.seconds.map((seconds) => seconds / unit) };
}

function draw(id, traces, { xaxis, yaxis, ...layout }) {
  const axis = { gridcolor: colour("rule"), zeroline: false, automargin: true, ticklabelstandoff: 4 };
  // On a touch screen, dragging must scroll the page.
  axis.fixedrange = matchMedia("(pointer: coarse)").matches;
  Plotly.react(
    document.querySelector(`#${id} .plot`),
    traces,
    {
      paper_bgcolor: colour("card"),
      plot_bgcolor: colour("card"),
      font: { color: colour("quiet"), family: getComputedStyle(document.body).fontFamily, size: 11 },
      margin: { l: 48, r: 14, t: 10, b: 36 },
      legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
      hoverlabel: { namelength: -1 },
      xaxis: { ...axis, ...xaxis },
      yaxis: { ...axis, ...yaxis },
      ...layout,
    },
    { responsive: true, displayModeBar: false },
  );
}

function tracesOf(series, axis, firstOfItsKind) {
  const run = drawn.runs[series.run];
  const [x, y] = [[...axis.of(series, run)], [...series.y]];
  // A straight line from the first step's score would pass far above the truth.
  if (series.firstApart && x.length > 1) for (const values of [x, y]) values.splice(1, 0, null);
  // With one run, colour is free to tell its curves apart.
  const own = several ? runColour(series.run) : colour(`run-${Number(series.label === "validation" || !!series.hollow)}`);
  const highlighted = isHighlighted(run.group);
  const color = highlighted ? own : colour("quiet");
  const curve = {
    x,
    y,
    name: series.label ?? "",
    legendgroup: series.label,
    showlegend: firstOfItsKind && Boolean(series.label),
    customdata: x.map(() => asText(run.name)),
    hovertemplate: `%{y} at %{x} ${axis.title}${several ? "<br>%{customdata}" : ""}`,
    mode: (series.dots && highlighted) || x.length === 1 ? "lines+markers" : "lines",
    opacity: !highlighted ? 0.15 : several && series.faint ? 0.55 : 1,
    line: { color, width: series.dots ? 2 : 1.5, dash: series.dashed ? "dot" : DASHES[run.dash % DASHES.length] },
    marker: { color, size: crowded ? 4 : 6, symbol: series.hollow ? "diamond-open" : "circle" },
  };
  if (!series.low || !x.length || crowded) return [curve];
  const extremes = {
    x: [...x, ...[...x].reverse()],
    y: [...series.high, ...[...series.low].reverse()],
    mode: "none",
    fill: "toself",
    fillcolor: color + (several ? "1c" : "30"),
    hoverinfo: "skip",
    legendgroup: series.label,
    showlegend: false,
  };
  return [extremes, curve];
}

// The first steps' losses flatten all that follows, and a run that blew up flattens all the others.
function fittedRange(chart, isLoss, log) {
  const chosen = chart.series.filter((series) => series.y.length && isHighlighted(drawn.runs[series.run].group));
  const sound = chosen.filter((series) => !drawn.runs[series.run].diverged);
  const skip = isLoss && choices.elements.skip.checked;
  const shown = sound.length ? sound : chosen;
  const values = shown.flatMap((series) =>
    (series.low && !crowded ? [series.low, series.high] : [series.y]).flatMap((values) =>
      values.filter((y, i) => y !== null && (!skip || series.tokens[i] > series.tokens.at(-1) / 25)),
    ),
  );
  if (!skip && chart.guessing) values.push(chart.guessing);
  let [low, high] = [values.reduce((a, b) => Math.min(a, b), Infinity), values.reduce((a, b) => Math.max(a, b), 0)];
  // A run that came back from a spike has not diverged.
  const ceiling = several && isLoss && sound.length ? 1.5 * Math.max(...sound.flatMap(({ y }) => [y[0], y.at(-1)])) : Infinity;
  const leavesOut = high > ceiling || (sound.length && chart.series.some((series) => drawn.runs[series.run].diverged));
  if (high > ceiling) high = values.reduce((a, b) => (b > ceiling ? a : Math.max(a, b)), 0);
  if (!isLoss && !log) low = Math.min(low, 0);
  if (!(skip || leavesOut) || !(high >= low)) return undefined;
  if (log) [low, high] = [Math.log10(low), Math.log10(high)];
  const span = high - low || Math.abs(high) / 10 || 1;
  return [low - span / 20, high + span / 8];
}

function guessingLine(loss, traces) {
  const ends = traces.flatMap((trace) => [trace.x[0], trace.x.at(-1)]).filter(Number.isFinite);
  return {
    x: [Math.min(...ends), Math.max(...ends)],
    y: [loss, loss],
    name: `guessing (${loss.toFixed(2)})`,
    mode: "lines",
    line: { color: colour("quiet"), width: 1, dash: "dot" },
    hoverinfo: "name",
  };
}

function marks(axis, labelled) {
  return drawn.runs.flatMap((run, index) =>
    (isHighlighted(run.group) ? axis.of(run.marks, run) : []).flatMap((x, nth) => {
      const label = run.marks.labels[nth];
      const kept = label === "weights kept";
      if (kept && (crowded || !labelled)) return [];
      const text = labelled && run.marks.labels.indexOf(label) === nth ? label : "";
      return {
        type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1,
        line: { color: several ? runColour(index) : colour(kept ? "good" : "quiet"), width: 1, dash: kept ? "solid" : "dash" },
        label: { text, textposition: kept ? "start" : "end", xanchor: "left", yanchor: kept ? "bottom" : "top", textangle: 0 },
      };
    }),
  );
}

const Y_AXES = {
  learning_rate: { rangemode: "tozero", exponentformat: "e" },
  grad_norm: { type: "log" },
  tokens_per_second: { rangemode: "tozero" },
  mfu: { rangemode: "tozero", tickformat: ".2~%" },
  "analysis-noise_norm": { type: "log" },
  "analysis-noise_curvature": { type: "log", exponentformat: "power", dtick: 1 },
  "analysis-noise_scale": { rangemode: "tozero" },
};

function drawCurves(chart, axis, log) {
  const isFirst = (series) => series === chart.series.find((other) => other.label === series.label);
  const isLoss = ["loss", "bits", "pretraining-loss"].includes(chart.id);
  const yaxis = isLoss ? { type: log ? "log" : "linear" } : { ...Y_AXES[chart.id] };
  // A logarithmic axis would hide a negative curvature.
  if (chart.series.some((series) => series.y.some((y) => y !== null && y <= 0))) yaxis.type = "linear";
  if (yaxis.type === "log") yaxis.minorloglabels = "complete";
  const range = fittedRange(chart, isLoss, yaxis.type === "log");
  if (range) yaxis.range = range;
  // The best runs are drawn last, on top.
  const ordered = crowded ? [...chart.series].reverse() : chart.series;
  const traces = ordered.flatMap((series) => tracesOf(series, axis, isFirst(series)));
  if (chart.guessing && !(range && choices.elements.skip.checked)) traces.push(guessingLine(chart.guessing, traces));
  const { title, of, ...ticks } = axis;
  draw(chart.id, traces, {
    xaxis: { title: { text: title, standoff: 6 }, type: log ? "log" : "linear", minorloglabels: "complete", ...ticks },
    yaxis,
    showlegend: traces.some((trace) => trace.name),
    shapes: drawn.training.includes(chart) ? marks(axis, chart.id === "loss") : [],
  });
}

function groupPoints(points) {
  return points.map(({ x, y, sd, group }) => {
    const color = colour(`run-${group}`);
    return {
      x: [x],
      y: [y],
      mode: "markers",
      marker: { color, size: group ? 7 : 13, symbol: group ? "circle" : "star" },
      error_y: { array: [sd], visible: sd > 0, color, thickness: 1.5, width: 3 },
      customdata: [asText(`${group + 1}. ${drawn.groups[group]}`)],
      hovertemplate: "%{y:.4f}<br>%{customdata}<extra></extra>",
    };
  });
}

function drawSetting(chart) {
  const lines = chart.lines.map((points) => ({
    x: points.map(([x]) => x),
    y: points.map(([, y]) => y),
    mode: "lines",
    line: { color: colour("quiet"), width: 1 },
    opacity: 0.5,
    hoverinfo: "skip",
  }));
  const short = (text) => asText(text.length > 20 ? `…${text.slice(-19)}` : text);
  draw(chart.id, [...lines, ...groupPoints(chart.points)], {
    xaxis: {
      type: chart.log ? "log" : "linear",
      ...(chart.ticks.length <= 12 && {
        tickvals: chart.ticks.map(([x]) => x),
        ticktext: chart.ticks.map(([, text]) => short(text)),
      }),
    },
    showlegend: false,
  });
}

function drawLaw({ id, points, curve }) {
  const of = (key) => curve.map((point) => point[key]);
  const x = of("flops");
  const interval = {
    x: [...x, ...[...x].reverse()],
    y: [...of("high"), ...of("low").reverse()],
    mode: "none",
    fill: "toself",
    fillcolor: colour("quiet") + "28",
    hoverinfo: "skip",
  };
  const line = { color: colour("ink"), width: 1.5 };
  const expected = { x, y: of("bits_per_byte"), mode: "lines", line, hovertemplate: "%{y:.3f} at %{x:.2g}<extra></extra>" };
  draw(id, [interval, expected, ...groupPoints(points)], {
    xaxis: { title: { text: "FLOPs", standoff: 6 }, type: "log", exponentformat: "power", dtick: 1 },
    showlegend: false,
  });
}

function drawBenchmarks(rows) {
  const points = (name, x, marker, shift = 0) => ({
    name, x, marker, y: rows.map((_, row) => row + shift), mode: "markers", hovertemplate: "%{x:.2%}",
  });
  const ours = drawn.runs.map((run, index) => ({
    ...points(
      asText(run.name),
      rows.map((row) => row.scores[index]?.value ?? null),
      { color: runColour(index), size: 8 },
      0.7 * ((index + 0.5) / drawn.runs.length - 0.5),
    ),
    showlegend: !crowded,
    error_x: { array: rows.map((row) => row.scores[index]?.stderr ?? 0), color: runColour(index), thickness: 1.5 },
  }));
  const others = [
    points("GPT-2 small (quoted)", rows.map((row) => row.quoted), { color: colour("ink"), symbol: "diamond", size: 9 }),
    points("guessing", rows.map((row) => row.chance), { color: colour("quiet"), symbol: "line-ns-open", size: 16 }),
  ];
  document.querySelector("#benchmarks .plot").style.height = `${7 + rows.length * (2 + Math.min(drawn.runs.length, 24) / 3)}rem`;
  draw("benchmarks", [...others, ...ours], {
    xaxis: { tickformat: ".0%" },
    yaxis: {
      range: [rows.length - 0.5, -0.5],
      tickvals: rows.map((_, row) => row),
      ticktext: rows.map((row) => `${asText(row.task)}<br>${asText(row.metric)}`),
    },
  });
}

function drawChosen() {
  const axis = chosenAxis();
  document.querySelectorAll(".key .run").forEach((entry, group) => (entry.hidden = !isHighlighted(group)));
  for (const chart of [...drawn.training, ...drawn.analysis, drawn.pretraining].filter(Boolean)) {
    drawCurves(chart, axis, choices.elements.log.checked);
  }
}

function drawAll() {
  drawn.settings.forEach(drawSetting);
  if (drawn.law) drawLaw(drawn.law);
  drawChosen();
  if (drawn.benchmarks.length) drawBenchmarks(drawn.benchmarks);
}

function showIfOverdue() {
  if (drawn.overdueAt) document.getElementById("overdue").hidden = Date.now() / 1000 < drawn.overdueAt;
}

showIfOverdue();
choices.addEventListener("change", drawChosen);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
drawAll();
