// Fetching slices, and painting Hounsfield units. Pixels live in this page's memory only.

import { call } from "./console.js";

const MOST_BYTES = 128 * 2 ** 20;

/** Slices by address. The one that was used longest ago goes first. */
export class Store {
  #images = new Map();
  #bytes = 0;

  get(address) {
    const image = this.#images.get(address);
    if (image) {
      this.#images.delete(address);
      this.#images.set(address, image);
    }
    return image;
  }

  /** A failure is kept too, as an image with an error, so that it is shown and not asked for in a loop. */
  async load(address) {
    let image;
    try {
      const response = await call(address);
      const hu = new Int16Array(await response.arrayBuffer());
      image = { hu, made: response.headers.get("X-Made"), ...JSON.parse(response.headers.get("X-Geometry")) };
    } catch (error) {
      image = { error: error.message };
    }
    this.#images.set(address, image);
    this.#bytes += image.hu?.byteLength ?? 0;
    for (const [old, { hu }] of this.#images) {
      if (this.#bytes <= MOST_BYTES || this.#images.size < 24) break;
      this.#images.delete(old);
      this.#bytes -= hu?.byteLength ?? 0;
    }
  }

  forgetErrors() {
    for (const [address, { error }] of this.#images) if (error) this.#images.delete(address);
  }
}

/** a * first + b * second */
export function mix(a, first, b, second) {
  const result = new Float32Array(first.length);
  for (let i = 0; i < result.length; i++) result[i] = a * first[i] + b * second[i];
  return result;
}

export class Pane {
  #bitmap = document.createElement("canvas");

  constructor(id) {
    this.figure = document.getElementById(id);
    this.canvas = this.figure.querySelector("canvas");
  }

  write(selector, text) {
    this.figure.querySelector(selector).textContent = text;
  }

  /** Show `hu`, or nothing at all: a pane never keeps an earlier slice beside a newer one. */
  paint(hu, geometry, { centre, width }, view) {
    const { canvas } = this;
    Object.assign(this, { hu, geometry });
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    if (!hu) return;
    const { rows, columns, spacing_mm: [down, across] } = geometry;
    const image = new ImageData(columns, rows);
    const pixels = new Uint32Array(image.data.buffer);
    const [low, scale] = [centre - width / 2, 255 / width];
    for (let i = 0; i < hu.length; i++) {
      pixels[i] = 0xff000000 | (0x010101 * Math.max(0, Math.min(255, ((hu[i] - low) * scale + 0.5) | 0)));
    }
    Object.assign(this.#bitmap, { width: columns, height: rows }).getContext("2d").putImageData(image, 0, 0);

    const perMm = view.zoom * Math.min(canvas.width / (columns * across), canvas.height / (rows * down));
    const [w, h] = [columns * across * perMm, rows * down * perMm];
    this.box = { x: canvas.width / 2 + (view.x - 0.5) * w, y: canvas.height / 2 + (view.y - 0.5) * h, w, h };
    const context = canvas.getContext("2d");
    context.imageSmoothingQuality = "high";
    context.drawImage(this.#bitmap, this.box.x, this.box.y, w, h);
  }

  /** The index of the pixel under the pointer, if there is one. */
  pixelAt(event) {
    if (!this.hu) return undefined;
    const { rows, columns } = this.geometry;
    const column = Math.floor(((event.offsetX * devicePixelRatio - this.box.x) / this.box.w) * columns);
    const row = Math.floor(((event.offsetY * devicePixelRatio - this.box.y) / this.box.h) * rows);
    return column >= 0 && column < columns && row >= 0 && row < rows ? row * columns + column : undefined;
  }
}
