// Axes and a grid on a canvas, and the tip beside the pointer.
const INK = "#5b6878", GRID = "#edf0f4";

// An axis has a range, ticks as [value, label], and optionally grid lines elsewhere and a title.
const linearAxis = (min, max, values, format) => ({ min, max, ticks: values.map((v) => [v, format(v)]) });

// At most `count` multiples of 1, 2 or 5 times a power of ten.
function roundValues(min, max, count) {
  const least = (max - min) / count, power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= least) ?? 10 * power;
  const first = Math.ceil(min / step);
  return Array.from({ length: Math.floor(max / step) - first + 1 }, (_, i) => (first + i) * step);
}

// The whole decades around some values.
function logAxis(values, title) {
  const powers = values.map(Math.log10);
  const low = Math.floor(largest(powers, (p) => -p)), high = Math.max(low + 1, Math.ceil(largest(powers, (p) => p)));
  const decades = Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i));
  return { ...linearAxis(10 ** low, 10 ** high, decades, countText), warp: Math.log10, title };
}

// Row i, from the top, lies between the values i and i + 1.
const rowAxis = (names) => ({ min: names.length, max: 0, ticks: names.map((name, i) => [i + 0.5, name]) });

function shareOf({ min, max, warp = (value) => value }, value) {
  return (warp(value) - warp(min)) / (warp(max) - warp(min));
}

class Plot {
  // `axes` gives { x, y } for the plot's present size, and `paint` draws within them.
  constructor(id, margins, axes, paint) {
    Object.assign(this, { canvas: byId(id), margins, axes, paint });
    this.ctx = this.canvas.getContext("2d");
    this.draw();
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  xPixel(value) { return this.left + this.width * shareOf(this.x, value); }
  yPixel(value) { return this.top + this.height * (1 - shareOf(this.y, value)); }
  xValue(pixel) { return this.x.min + (pixel - this.left) / this.width * (this.x.max - this.x.min); }

  write(text, x, y, textAlign, fillStyle = INK) {
    Object.assign(this.ctx, { textAlign, fillStyle }).fillText(text, x, y);
  }

  // Begins a path through some [x, y] values.
  trace(points) {
    this.ctx.beginPath();
    for (const [x, y] of points) this.ctx.lineTo(this.xPixel(x), this.yPixel(y));
  }

  fit() {
    const { canvas, ctx, margins: { left, right, top, bottom } } = this, { clientWidth, clientHeight } = canvas;
    Object.assign(canvas, { width: clientWidth * devicePixelRatio, height: clientHeight * devicePixelRatio });
    Object.assign(ctx, { font: "12px system-ui, sans-serif", textBaseline: "middle" }).scale(devicePixelRatio, devicePixelRatio);
    Object.assign(this, { left, top, width: Math.max(1, clientWidth - left - right), height: clientHeight - top - bottom });
    Object.assign(this, this.axes(this));
  }

  drawAxes() {
    const { ctx, left, top, width, height, x, y } = this;
    const lines = (axis) => axis.lines ?? axis.ticks.map(([value]) => value);
    ctx.fillStyle = GRID;
    for (const value of lines(x)) ctx.fillRect(Math.round(this.xPixel(value)), top, 1, height);
    for (const value of lines(y)) ctx.fillRect(left, Math.round(this.yPixel(value)), width, 1);
    for (const [value, label] of x.ticks) {
      const last = this.canvas.clientWidth - ctx.measureText(label).width / 2;
      this.write(label, Math.min(this.xPixel(value), last), top + height + 14, "center");
    }
    for (const [value, label] of y.ticks) this.write(label, left - 8, this.yPixel(value), "right");
    this.write(x.title ?? "", left + width / 2, top + height + 34, "center");
    ctx.save();
    ctx.rotate(-Math.PI / 2);
    this.write(y.title ?? "", -top - height / 2, 8, "center");
    ctx.restore();
  }

  draw() {
    this.fit();
    this.drawAxes();
    this.paint(this);
  }
}

function showTip(event, lines) {
  const tip = byId("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.textContent = lines.join("\n");
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - 440))}px`;
  tip.style.top = `${event.clientY + 16}px`;
}
