// Renders the animation data in `run`, which report.html defines.
for (const key of ["offsets", "posts", "boxes", "contacts"]) run[key] ??= [];  // absent in a replay
const frames = run.frames, startTime = frames[0].t, endTime = frames.at(-1).t, robotCount = frames[0].poses.length;
const $ = id => document.getElementById(id);
const getRobotColor = (i, alpha = 1) => `hsl(${(210 + 360 * i / robotCount) % 360} 55% 55% / ${alpha})`;
const BLACK = "#1d2530", RED = "#d61f1f", AMBER = "#f09000", BLUE = "#1557d6";
const MIN_STOP_SEVERITY = run.statuses.indexOf("stale_input");
const MIN_INTERVENTION_SEVERITY = run.statuses.indexOf("steered");
const worldCanvas = $("world"), worldContext = worldCanvas.getContext("2d");
const maxRadius = Math.max(...run.bodies.map(([radius]) => radius));
let zoom;  // pixels per meter

// The overview covers the bounding box of all robot and slot positions.
let minX = Infinity, maxX = -Infinity, minY = Infinity, maxY = -Infinity;
for (const frame of frames) for (const [x, y] of [...frame.poses, ...getSlotPositions(frame.target)]) {
  minX = Math.min(minX, x); maxX = Math.max(maxX, x);
  minY = Math.min(minY, y); maxY = Math.max(maxY, y);
}
const padding = robotCount > 1 ? 1.5 : 4;
const overviewZoom = Math.min(worldCanvas.width / (maxX - minX + padding), worldCanvas.height / (maxY - minY + padding));
const followZoom = worldCanvas.height / (3 + 7 * maxRadius);

function getSlotPositions(target) {
  return run.offsets.map(([x, y]) => [x + target[0], y + target[1]]);
}

function findFrameIndex(t) {  // the last frame at or before t
  let low = 0, high = frames.length - 1;
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (frames[middle].t <= t) low = middle; else high = middle - 1;
  }
  return low;
}

function drawLine(context, points, style, width, dash = []) {
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
  context.setLineDash(dash); context.lineJoin = "round";
  context.strokeStyle = style; context.lineWidth = width; context.stroke(); context.setLineDash([]);
}

function drawDisc(x, y, radius, style, width = 0) {
  worldContext.beginPath(); worldContext.arc(x, y, radius, 0, 2 * Math.PI);
  worldContext.fillStyle = worldContext.strokeStyle = style; worldContext.lineWidth = width / zoom;
  width ? worldContext.stroke() : worldContext.fill();
}

function drawAtPose([x, y, yaw], draw) {
  worldContext.save(); worldContext.translate(x, y); worldContext.rotate(yaw); draw(); worldContext.restore();
}

function integrateTwist([vx, vy, wz]) {  // the path over 1 s, in the body frame
  const points = [[0, 0]];
  for (let k = 0.5; k < 20; k++) {
    const [x, y] = points.at(-1), cos = Math.cos(wz * k / 20), sin = Math.sin(wz * k / 20);
    points.push([x + (cos * vx - sin * vy) / 20, y + (sin * vx + cos * vy) / 20]);
  }
  return points;
}

function drawPoints(frame) {  // int16 pairs, in cm relative to the first robot
  const data = new DataView(Uint8Array.from(atob(frame.points ?? ""), c => c.charCodeAt(0)).buffer);
  const [x, y] = frame.poses[0], size = Math.min(Math.max(0.03, 3 / zoom), 7 / zoom);
  worldContext.fillStyle = "#0b7a6b";
  for (let offset = 0; offset < data.byteLength; offset += 4)
    worldContext.fillRect(x + data.getInt16(offset, true) / 100 - size / 2, y + data.getInt16(offset + 2, true) / 100 - size / 2, size, size);
}

function drawRobot(i, pose, tick) {
  const [radius, footprint] = run.bodies[i % run.bodies.length], [status, command, nominalCommand, limitingPoint] = tick ?? [0];
  const outlineColor = status >= MIN_STOP_SEVERITY ? RED : status >= MIN_INTERVENTION_SEVERITY ? AMBER : getRobotColor(i);
  if (limitingPoint) {
    drawLine(worldContext, [pose, limitingPoint], RED + "77", 2 / zoom);
    drawDisc(...limitingPoint, Math.max(0.05, 7 / zoom), RED, 4);
  }
  drawAtPose(pose, () => {
    worldContext.beginPath();
    if (footprint) for (const corner of footprint) worldContext.lineTo(...corner);
    else worldContext.arc(0, 0, radius, 0, 2 * Math.PI);
    worldContext.closePath(); worldContext.fillStyle = getRobotColor(i, 0.7); worldContext.fill();
    worldContext.strokeStyle = outlineColor;
    worldContext.lineWidth = Math.min((status >= MIN_INTERVENTION_SEVERITY ? 8 : 2) / zoom, radius / 2);
    worldContext.stroke();
    drawLine(worldContext, [[0, 0], [radius, 0]], "white", 3 / zoom);
    if (command) drawLine(worldContext, integrateTwist(command), BLUE, 5 / zoom);
    if (nominalCommand) drawLine(worldContext, integrateTwist(nominalCommand), BLACK, 3 / zoom, [9 / zoom, 7 / zoom]);
  });
}

function drawWorld(t) {
  const index = findFrameIndex(t), from = frames[index], to = frames[index + 1] ?? from;
  const fraction = to === from ? 0 : (t - from.t) / (to.t - from.t);
  const wrapAngle = angle => Math.atan2(Math.sin(angle), Math.cos(angle));
  const interpolate = (a, b) => a.map((value, k) => value + fraction * (k == 2 ? wrapAngle(b[k] - value) : b[k] - value));
  const poses = from.poses.map((pose, i) => interpolate(pose, to.poses[i]));
  const target = from.target && interpolate(from.target, to.target);
  const center = $("follow").checked ? poses[$("robot").value] : [(minX + maxX) / 2, (minY + maxY) / 2];
  zoom = $("follow").checked ? followZoom : overviewZoom;
  worldContext.resetTransform(); worldContext.clearRect(0, 0, worldCanvas.width, worldCanvas.height);
  worldContext.setTransform(zoom, 0, 0, -zoom, worldCanvas.width / 2 - zoom * center[0], worldCanvas.height / 2 + zoom * center[1]);

  const gridExtent = Math.ceil(worldCanvas.width / zoom), [x0, y0] = center.map(Math.round);
  for (let k = -gridExtent; zoom > 8 && k <= gridExtent; k++) {
    drawLine(worldContext, [[x0 + k, y0 - gridExtent], [x0 + k, y0 + gridExtent]], "#e4e8ee", 1.5 / zoom);
    drawLine(worldContext, [[x0 - gridExtent, y0 + k], [x0 + gridExtent, y0 + k]], "#e4e8ee", 1.5 / zoom);
  }
  const trailFrames = frames.slice(Math.max(index - 600, 0), index + 1);
  if (run.has_target) drawLine(worldContext, trailFrames.map(frame => frame.target), BLACK + "66", 2 / zoom);
  poses.forEach((_, i) => drawLine(worldContext, trailFrames.map(frame => frame.poses[i]), getRobotColor(i, 0.35), 3 / zoom));
  for (const zone of run.zones) drawLine(worldContext, [...zone, zone[0]], RED, 3 / zoom);
  for (const [x, y, vx, vy, radius] of run.posts) drawDisc(x + vx * t, y + vy * t, radius, "#98a1ad");
  for (const obstacle of from.discs ?? []) drawDisc(...obstacle, "#98a1ad");
  worldContext.fillStyle = "#b8976f";
  for (const [i, [x, y, yaw, length, width]] of run.boxes.entries()) {
    const [vx, vy] = run.box_velocities[i];
    drawAtPose([x + vx * t, y + vy * t, yaw], () => worldContext.fillRect(-length / 2, -width / 2, length, width));
  }
  getSlotPositions(target).forEach((slot, i) => drawDisc(...slot, run.bodies[i % run.bodies.length][0] + run.margin, getRobotColor(i), 2));
  for (const [personId, position] of Object.entries(from.people ?? {}))
    drawDisc(...interpolate(position, to.people[personId] ?? position), run.person_radius, "#3b3552");
  drawPoints(from);
  poses.forEach((pose, i) => drawRobot(i, pose, from.ticks?.[i]));
  if (run.has_target) drawDisc(...target, 0.13, BLACK, run.hidden.some(([begin, stop]) => begin <= t && t < stop) ? 3 : 0);
  for (const [contactTime, x, y] of run.contacts) if (contactTime <= t) for (const d of [-0.15, 0.15])
    drawLine(worldContext, [[x - 0.15, y - d], [x + 0.15, y + d]], RED, 6 / zoom);

  const [status, command, nominalCommand] = from.ticks?.[$("robot").value] ?? [];
  const formatTwist = values => values ? `(${values.map(value => value?.toFixed(2) ?? "not finite").join(", ")})` : "none";
  $("state").textContent = command ? `${run.statuses[status]}: nominal ${formatTwist(nominalCommand)}, command ${formatTwist(command)}, as vx, vy, wz` : "";
}

function createChart(canvas, series, threshold) {  // draws the chart once; returns a function that draws its cursor
  const context = canvas.getContext("2d"), {width, height} = canvas;
  const values = frames.flatMap(frame => Object.keys(series).map(key => frame[key] ?? 0));
  const isCountChart = canvas.id == "corrected", minValue = values.reduce((a, b) => Math.min(a, b), 0);
  const maxValue = values.reduce((a, b) => Math.max(a, b), isCountChart ? 1 : 2 * (threshold ?? 0) || 0.01);
  const toPixelX = t => 80 + (width - 100) * (t - startTime) / (endTime - startTime || 1);
  const toPixelY = value => height - 36 - (height - 56) * (value - minValue) / (maxValue - minValue);
  context.font = "22px system-ui, sans-serif"; context.fillStyle = "#5b6675"; context.textAlign = "right";
  for (const value of isCountChart ? [0, maxValue] : [minValue, (minValue + maxValue) / 2, maxValue]) {
    context.fillText(value.toFixed(isCountChart ? 0 : 2), 72, toPixelY(value) + 8);
    drawLine(context, [[toPixelX(startTime), toPixelY(value)], [toPixelX(endTime), toPixelY(value)]], "#dde2e9", 2);
  }
  for (const fraction of [0.25, 0.5, 0.75, 1]) {
    const t = startTime + fraction * (endTime - startTime);
    context.fillText(`${t.toFixed(endTime < 20 ? 1 : 0)} s`, toPixelX(t) + 14, height - 8);
  }
  if (threshold !== undefined)
    drawLine(context, [[toPixelX(startTime), toPixelY(threshold)], [toPixelX(endTime), toPixelY(threshold)]], RED, 2, [10, 8]);
  for (const [key, style] of Object.entries(series)) frames.forEach((frame, i) => {
    const next = frames[i + 1] ?? frame;
    context.fillStyle = style;
    if (isCountChart)
      context.fillRect(toPixelX(frame.t), toPixelY(0), Math.max(toPixelX(next.t) - toPixelX(frame.t), 2), toPixelY(frame[key]) - toPixelY(0));
    else if (frame[key] !== null)
      drawLine(context, [[toPixelX(frame.t), toPixelY(frame[key])], [toPixelX(next.t), toPixelY(next[key] ?? frame[key])]], style, 3);
  });
  const background = context.getImageData(0, 0, width, height);
  canvas.onclick = event => seekTo(startTime + (event.offsetX * width / canvas.clientWidth - 80) / (width - 100) * (endTime - startTime));
  return t => { context.putImageData(background, 0, 0); drawLine(context, [[toPixelX(t), 0], [toPixelX(t), height]], BLACK, 2); };
}

const cursorRenderers = [
  createChart($("clearance"), {clearance: BLUE}, run.margin),
  createChart($("corrected"), {corrected: AMBER, stopped: RED}),
  createChart($("tick_ms"), {tick_ms: BLUE}),
  ...($("error") ? [createChart($("error"), {error: BLUE})] : []),
];
let currentTime = startTime, isPlaying, lastTimestamp;

function renderAt(t = currentTime) {
  currentTime = Math.min(Math.max(t, startTime), endTime);
  $("time").value = currentTime; $("clock").value = `${currentTime.toFixed(1)} s`;
  drawWorld(currentTime);
  for (const drawCursor of cursorRenderers) drawCursor(currentTime);
}

function setPlaying(enabled) { isPlaying = enabled; $("play").textContent = enabled ? "Pause" : "Play"; }
function seekTo(t) { setPlaying(false); renderAt(t); }

for (let i = 0; i < robotCount; i++) $("robot").add(new Option(`robot ${i}`, i));
$("robot").hidden = robotCount == 1;
$("follow").checked = robotCount == 1 ? overviewZoom < followZoom / 2 : overviewZoom * maxRadius < 2;
$("follow").onchange = $("robot").onchange = () => renderAt();
$("time").min = startTime; $("time").max = endTime;
$("time").oninput = event => seekTo(+event.target.value);
$("play").onclick = () => setPlaying(!isPlaying);
for (const button of document.querySelectorAll("li button")) button.onclick = () => {
  // A frame holds the most severe tick since the previous frame; decimation retains the most severe frame.
  const t = +button.dataset.t, before = frames[findFrameIndex(t - 0.006)], after = frames[findFrameIndex(t - 0.006) + 1] ?? before;
  if (button.dataset.robot) $("robot").value = button.dataset.robot;
  seekTo((after.t - t < 0.11 || after.t - t < t - before.t ? after : before).t);
};

// report.html#t=12 opens paused at 12 s.
const requestedTime = parseFloat(location.hash.replace("#t=", ""));
setPlaying(Number.isNaN(requestedTime)); renderAt(requestedTime || startTime);
requestAnimationFrame(function animateFrame(timestamp) {
  if (isPlaying) renderAt(currentTime >= endTime ? startTime : currentTime + $("speed").value * (timestamp - (lastTimestamp ?? timestamp)) / 1000);
  lastTimestamp = timestamp; requestAnimationFrame(animateFrame);
});
