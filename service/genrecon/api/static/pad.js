// The drawing pad: light strokes on black, by pointer or keyboard. Lengths are in hundredths of its side.

const PEN = 9;
const STEP = 4;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class Pad {
  // `digits` holds strokes for 0 to 9: each a start and cubic Bézier curves.
  constructor(canvas, digits) {
    this.canvas = canvas;
    this.digits = digits;
    this.at = [50, 50];
    this.write(3);
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.at = this.place(event);
      this.lineTo(this.at);
    });
    canvas.addEventListener("pointermove", (event) => {
      if (canvas.hasPointerCapture(event.pointerId)) this.lineTo(this.place(event));
    });
    canvas.addEventListener("keydown", (event) => this.press(event));
    canvas.addEventListener("blur", () => this.paint());
  }

  place(event) {
    const box = this.canvas.getBoundingClientRect();
    return [(100 * (event.clientX - box.left)) / box.width, (100 * (event.clientY - box.top)) / box.height];
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in ARROWS) {
      const next = this.at.map((value, axis) => Math.min(100, Math.max(0, value + STEP * ARROWS[event.key][axis])));
      if (event.shiftKey) this.lineTo(next);
      this.at = next;
      this.paint(true);
    } else if (/^\d$/.test(event.key)) this.write(Number(event.key));
    else if (event.key === "Delete" || event.key === "Backspace") this.clear();
    else return;
    event.preventDefault();
  }

  clear() {
    this.path = new Path2D();
    this.isSample = false;
    this.paint();
  }

  write(digit) {
    this.clear();
    for (const [start, ...curves] of this.digits[digit]) {
      this.path.moveTo(...start);
      for (const curve of curves) this.path.bezierCurveTo(...curve);
    }
    this.isSample = true;
    this.paint();
  }

  lineTo(point) {
    if (this.isSample) this.clear();
    this.path.moveTo(...this.at);
    // A line of no length would leave no dot.
    this.path.lineTo(point[0] + 0.01, point[1]);
    this.at = point;
    this.paint();
  }

  paint(withCursor = false) {
    const pen = this.canvas.getContext("2d");
    const scale = this.canvas.width / 100;
    pen.setTransform(scale, 0, 0, scale, 0, 0);
    pen.fillRect(0, 0, 100, 100);
    Object.assign(pen, { strokeStyle: "#fff", lineWidth: PEN, lineCap: "round", lineJoin: "round" });
    pen.stroke(this.path);
    if (!withCursor) return;
    Object.assign(pen, { strokeStyle: "#6f8fff", lineWidth: 1.5 });
    pen.beginPath();
    pen.arc(...this.at, PEN / 2, 0, 2 * Math.PI);
    pen.stroke();
  }

  picture() {
    this.paint();
    return new Promise((resolve) => this.canvas.toBlob(resolve));
  }
}
