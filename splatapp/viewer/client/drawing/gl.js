// WebGL's plumbing: programs, textures and framebuffers.

const HEADER = "#version 300 es\nprecision highp float;\nprecision highp int;\n";

/** The context, and whether a processor stands in for a graphics card; or null without WebGL 2. */
export function openContext(canvas) {
  const options = { alpha: false, antialias: false, depth: false, preserveDrawingBuffer: true };
  const gl = canvas.getContext("webgl2", { ...options, powerPreference: "high-performance" });
  if (!gl) return null;
  const names = gl.getExtension("WEBGL_debug_renderer_info");
  const name = gl.getParameter(names?.UNMASKED_RENDERER_WEBGL ?? gl.RENDERER);
  return { gl, software: /swiftshader|llvmpipe|software|basic render/i.test(name) };
}

/** Gives a function that starts using the program, with the given uniforms. */
export function program(gl, vertex, fragment) {
  const linked = gl.createProgram();
  const shaders = [gl.VERTEX_SHADER, gl.FRAGMENT_SHADER].map((kind) => gl.createShader(kind));
  for (const [i, source] of [vertex, fragment].entries()) {
    gl.shaderSource(shaders[i], HEADER + source);
    gl.compileShader(shaders[i]);
    gl.attachShader(linked, shaders[i]);
  }
  gl.linkProgram(linked);
  if (!gl.getProgramParameter(linked, gl.LINK_STATUS)) {
    throw new Error(shaders.map((shader) => gl.getShaderInfoLog(shader)).join("") + gl.getProgramInfoLog(linked));
  }
  const setters = {
    [gl.FLOAT]: (at, value) => gl.uniform1f(at, value),
    [gl.FLOAT_VEC2]: (at, value) => gl.uniform2fv(at, value),
    [gl.FLOAT_VEC3]: (at, value) => gl.uniform3fv(at, value.flat()),
    [gl.FLOAT_MAT3]: (at, rows) => gl.uniformMatrix3fv(at, true, rows.flat()),
  };
  const uniforms = Array.from({ length: gl.getProgramParameter(linked, gl.ACTIVE_UNIFORMS) }, (_, i) => {
    const { name, type } = gl.getActiveUniform(linked, i);
    const set = setters[type] ?? ((at, value) => gl.uniform1i(at, value));
    return [name.replace("[0]", ""), set.bind(null, gl.getUniformLocation(linked, name))];
  });
  return (values) => {
    gl.useProgram(linked);
    for (const [name, set] of uniforms) set(values[name]);
  };
}

export function texture(gl, format, width, height) {
  const made = gl.createTexture();
  gl.bindTexture(gl.TEXTURE_2D, made);
  gl.texStorage2D(gl.TEXTURE_2D, 1, format, width, height);
  for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) {
    gl.texParameteri(gl.TEXTURE_2D, filter, gl.NEAREST);
  }
  return made;
}

/** `layers` textures to draw into at once. */
export function target(gl, format, width, height, layers = 1) {
  const textures = Array.from({ length: layers }, () => texture(gl, format, width, height));
  const [buffer, places] = [gl.createFramebuffer(), textures.map((_, i) => gl.COLOR_ATTACHMENT0 + i)];
  gl.bindFramebuffer(gl.FRAMEBUFFER, buffer);
  textures.forEach((made, i) => gl.framebufferTexture2D(gl.FRAMEBUFFER, places[i], gl.TEXTURE_2D, made, 0));
  gl.drawBuffers(places);
  return {
    textures,
    size: [width, height],
    use: () => (gl.bindFramebuffer(gl.FRAMEBUFFER, buffer), gl.viewport(0, 0, width, height)),
    free: () => (textures.forEach((made) => gl.deleteTexture(made)), gl.deleteFramebuffer(buffer)),
  };
}

export function bindTextures(gl, textures) {
  textures.forEach((made, i) => (gl.activeTexture(gl.TEXTURE0 + i), gl.bindTexture(gl.TEXTURE_2D, made)));
}
