// Draws Gaussians with WebGL 2: one pass projects each, and a second blends their ellipses from far to near.

import { sub } from "../vectors.js";
import { bindTextures, program, target, texture } from "./gl.js";

const PER_ROW = 800; // Five texels each, in a texture that every device can hold.
const WORDS = 20;
const MODES = ["colour", "depth", "alpha", "coverage"];

const PROJECT = await (await fetch(new URL("project.glsl", import.meta.url))).text();
const WHOLE_TARGET = "void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }";
const QUAD = `
  layout(location = 0) in uint row;
  uniform highp usampler2D ellipses, paints;
  uniform vec2 size;
  out vec2 offset; // in standard deviations
  flat out vec4 paint;
  void main() {
    ivec2 place = ivec2(row % ${PER_ROW}u, row / ${PER_ROW}u);
    uvec4 ellipse = texelFetch(ellipses, place, 0), halves = texelFetch(paints, place, 0);
    paint = vec4(unpackHalf2x16(halves.x), unpackHalf2x16(halves.y));
    float reach = sqrt(2.0 * log(max(255.0 * paint.a, 1.0))); // Further out it adds less than 1 in 255.
    offset = reach * vec2(gl_VertexID % 2 * 2 - 1, gl_VertexID / 2 * 2 - 1);
    vec2 pixel = uintBitsToFloat(ellipse.xy) + mat2(unpackHalf2x16(ellipse.z), unpackHalf2x16(ellipse.w)) * offset;
    gl_Position = vec4(pixel / size * vec2(2, -2), 0, 1);
  }`;
const BLEND = `
  in vec2 offset;
  flat in vec4 paint;
  out vec4 colour;
  void main() {
    float alpha = min(0.999, paint.a * exp(-0.5 * dot(offset, offset)));
    if (alpha < 1.0 / 255.0) discard;
    colour = vec4(paint.rgb, 1) * alpha;
  }`;
const COPY = `
  uniform highp sampler2D blended;
  out vec4 colour;
  void main() { colour = vec4(texelFetch(blended, ivec2(gl_FragCoord.xy), 0).rgb, 1); }`;

export class Rasteriser {
  #gl;
  #programs;
  #format;
  #blended;
  #order;
  #fence = null;

  constructor(gl) {
    this.#gl = gl;
    this.#programs = [program(gl, WHOLE_TARGET, PROJECT), program(gl, QUAD, BLEND), program(gl, WHOLE_TARGET, COPY)];
    // With 8 bits, the rounding of hundreds of faint layers adds up to a tint.
    const floats = gl.getExtension("EXT_color_buffer_float") ?? gl.getExtension("EXT_color_buffer_half_float");
    this.#format = floats ? gl.RGBA16F : gl.RGBA8;
    gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
    gl.vertexAttribIPointer(0, 1, gl.UNSIGNED_INT, 0, 0);
    gl.vertexAttribDivisor(0, 1);
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
  }

  /** Whether the card is still on the last picture. Queueing more would only make the camera lag. */
  get busy() {
    return this.#fence !== null && this.#gl.getSyncParameter(this.#fence, this.#gl.SYNC_STATUS) === this.#gl.UNSIGNALED;
  }

  /** Room for a model, which `append` fills in order. */
  newModel({ key, count, origin, degree, antialiased }) {
    const [gl, height] = [this.#gl, Math.max(1, Math.ceil(count / PER_ROW))];
    const splats = texture(gl, gl.RGBA32UI, 5 * PER_ROW, height);
    const projected = target(gl, gl.RGBA32UI, PER_ROW, height, 2);
    const model = { key, count, origin, degree, antialiased, splats, projected, filled: 0 };
    model.means = new Float32Array(3 * count);
    model.free = () => (gl.deleteTexture(splats), projected.free());
    model.append = (buffer) => {
      const [floats, added] = [new Float32Array(buffer), buffer.byteLength / 4 / WORDS];
      for (let i = 0; i < 3 * added; i++) model.means[3 * model.filled + i] = floats[WORDS * ((i / 3) | 0) + (i % 3)];
      const [first, rows] = [model.filled / PER_ROW, Math.ceil(added / PER_ROW)];
      const words = new Uint32Array(rows * PER_ROW * WORDS);
      words.set(new Uint32Array(buffer));
      gl.bindTexture(gl.TEXTURE_2D, splats);
      gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, first, 5 * PER_ROW, rows, gl.RGBA_INTEGER, gl.UNSIGNED_INT, words);
      model.filled += added;
    };
    if (gl.getError() === gl.NO_ERROR) return model;
    model.free();
    throw new RangeError("This device has too little graphics memory for the scene.");
  }

  draw({ model, order, logDepths }, eye, { mode, background, ramp }, density) {
    const [gl, [project, blend, copy], { width, height }] = [this.#gl, this.#programs, eye.fields(density)];
    const size = [width, height];
    if (String(this.#blended?.size) !== String(size)) {
      this.#blended?.free();
      this.#blended = target(gl, this.#format, width, height);
      Object.assign(gl.canvas, { width, height });
    }
    model.projected.use();
    bindTextures(gl, [model.splats]);
    const camera = { view: eye.axes, position: sub(eye.position, model.origin), near: eye.near, size };
    const focal = (eye.focal * height) / eye.height;
    project({ ...model, ...camera, focal, splats: 0, mode: MODES.indexOf(mode), logDepths, ramp });
    gl.drawArrays(gl.TRIANGLES, 0, 3);

    this.#blended.use();
    bindTextures(gl, model.projected.textures);
    gl.clearBufferfv(gl.COLOR, 0, [...background, 1]);
    blend({ ellipses: 0, paints: 1, size });
    if (this.#order !== order) gl.bufferData(gl.ARRAY_BUFFER, (this.#order = order), gl.DYNAMIC_DRAW);
    gl.enable(gl.BLEND);
    gl.enableVertexAttribArray(0);
    gl.drawArraysInstanced(gl.TRIANGLE_STRIP, 0, 4, order.length);
    gl.disableVertexAttribArray(0);
    gl.disable(gl.BLEND);

    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    bindTextures(gl, this.#blended.textures);
    copy({ blended: 0 });
    gl.drawArrays(gl.TRIANGLES, 0, 3);
    gl.deleteSync(this.#fence);
    this.#fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
    gl.flush();
  }
}
