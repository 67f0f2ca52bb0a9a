"use strict";

const drawn = JSON.parse(document.getElementById("drawn").textContent);
const choices = document.getElementById("axis");
const several = drawn.runs.length > 1;

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const runColour = (index) => colour(`run-${index % 8}`);
// Plotly reads tags and links in its labels.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function chosenAxis() {
  const kind = choices.elements.axis.value;
  if (kind === "tokens") return { title: "tokens", of: (points) => points.tokens };
  if (kind === "dollars") {
    const of = (points, run) => (run.price ? points.seconds.map((s) => (s * run.price) / 3600) : []);
    return { title: "dollars", tickprefix: "$", exponentformat: "none", of };
  }
  const longest = Math.max(...drawn.training[0].series.map((series) => series.seconds.at(-1) ?? 0));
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
  const color = runColour(several ? series.run : Number(series.label === "validation" || series.hollow === true));
  const curve = {
    x,
    y,
    name: series.label ?? "",
    legendgroup: series.label,
    showlegend: firstOfItsKind && Boolean(series.label),
    customdata: x.map(() => asText(run.name)),
    hovertemplate: `%{y} at %{x} ${axis.title}${several ? "<br>%{customdata}" : ""}`,
    mode: series.dots || x.length === 1 ? "lines+markers" : "lines",
    opacity: several && series.faint ? 0.55 : 1,
    line: { color, width: series.dots ? 2 : 1.5, dash: series.dashed ? "dot" : "solid" },
    marker: { color, size: 6, symbol: series.hollow ? "diamond-open" : "circle" },
  };
  if (!series.low || !x.length) return [curve];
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

// The first steps' losses would flatten all that follows.
function rangeAfterTheStart(chart) {
  const later = (series, values) => values.filter((_, i) => series.tokens[i] > series.tokens.at(-1) / 25);
  const low = Math.min(...chart.series.flatMap((series) => later(series, series.low ?? series.y)));
  const high = Math.max(...chart.series.flatMap((series) => later(series, series.high ?? series.y)));
  return high > low ? [low - (high - low) / 20, high + (high - low) / 8] : undefined;
}

function resumeMarks(axis, labelled) {
  return drawn.runs.flatMap((run, index) =>
    axis.of(run.resumes, run).map((x, nth) => ({
      type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1,
      line: { color: several ? runColour(index) : colour("quiet"), width: 1, dash: "dash" },
      label: { text: labelled && nth === 0 ? "resumed" : "", textposition: "end", xanchor: "left", yanchor: "top", textangle: 0 },
    })),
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
  const isLoss = chart.id === "loss" || chart.id === "bits";
  const yaxis = isLoss ? (log ? { type: "log" } : { range: rangeAfterTheStart(chart) }) : { ...Y_AXES[chart.id] };
  // A logarithmic axis would hide a negative curvature.
  if (chart.series.some((series) => series.y.some((y) => y !== null && y <= 0))) yaxis.type = "linear";
  if (yaxis.type === "log") yaxis.minorloglabels = "complete";
  const { title, of, ...ticks } = axis;
  draw(chart.id, chart.series.flatMap((series) => tracesOf(series, axis, isFirst(series))), {
    xaxis: { title: { text: title, standoff: 6 }, type: log ? "log" : "linear", minorloglabels: "complete", ...ticks },
    yaxis,
    showlegend: chart.series.some((series) => series.label),
    shapes: drawn.training.includes(chart) ? resumeMarks(axis, chart.id === "loss") : [],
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
    error_x: { array: rows.map((row) => row.scores[index]?.stderr ?? 0), color: runColour(index), thickness: 1.5 },
  }));
  const others = [
    points("GPT-2 small (quoted)", rows.map((row) => row.quoted), { color: colour("ink"), symbol: "diamond", size: 9 }),
    points("guessing", rows.map((row) => row.chance), { color: colour("quiet"), symbol: "line-ns-open", size: 16 }),
  ];
  document.querySelector("#benchmarks .plot").style.height = `${7 + rows.length * (2 + drawn.runs.length / 3)}rem`;
  draw("benchmarks", [...others, ...ours], {
    xaxis: { tickformat: ".0%" },
    yaxis: {
      range: [rows.length - 0.5, -0.5],
      tickvals: rows.map((_, row) => row),
      ticktext: rows.map((row) => `${asText(row.task)}<br>${asText(row.metric)}`),
    },
  });
}

function drawAll() {
  const axis = chosenAxis();
  for (const chart of [...drawn.training, ...drawn.analysis]) drawCurves(chart, axis, choices.elements.log.checked);
  if (drawn.benchmarks.length) drawBenchmarks(drawn.benchmarks);
}

choices.addEventListener("change", drawAll);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
drawAll();
