// One fragment for each Gaussian: its ellipse on the picture, and its colour from here.
// The constants are those of render/conventions.py, and the layout is that of display/packing.py.

uniform highp usampler2D splats;
uniform mat3 view;       // from the model's axes to right, down and forward
uniform vec3 position;   // the camera's
uniform vec2 size;       // in pixels
uniform float focal, near;
uniform int degree, mode; // 0 colour, 1 depth, 2 alpha, 3 coverage
uniform bool antialiased;
uniform vec2 logDepths;  // at the two ends of the ramp
uniform vec3 ramp[17];

layout(location = 0) out uvec4 ellipse; // its centre, and its two axes at one standard deviation
layout(location = 1) out uvec4 paint;   // its colour and opacity

const float BLUR = 0.3;
uint words[20];

#define BYTE(i) float(int(words[(i) >> 2] << (24 - 8 * ((i) & 3))) >> 24)
#define SH(k) vec3(BYTE(35 + 3 * (k)), BYTE(36 + 3 * (k)), BYTE(37 + 3 * (k)))

vec3 viewDependent(vec3 direction) {
  float x = direction.x, y = direction.y, z = direction.z, xx = x * x, yy = y * y, zz = z * z;
  vec3 sum = 0.48860251 * (z * SH(1) - y * SH(0) - x * SH(2));
  if (degree > 1) {
    sum += 1.09254843 * (x * y * SH(3) - y * z * SH(4) - x * z * SH(6));
    sum += 0.31539157 * (2.0 * zz - xx - yy) * SH(5) + 0.54627422 * (xx - yy) * SH(7);
  }
  if (degree > 2) {
    sum -= 0.59004359 * (y * (3.0 * xx - yy) * SH(8) + x * (xx - 3.0 * yy) * SH(14));
    sum -= 0.45704580 * (4.0 * zz - xx - yy) * (y * SH(10) + x * SH(12));
    sum += z * (2.89061144 * x * y * SH(9) + 1.44530572 * (xx - yy) * SH(13));
    sum += 0.37317633 * z * (2.0 * zz - 3.0 * (xx + yy)) * SH(11);
  }
  return sum;
}

vec3 ramped(float value) {
  float at = 16.0 * clamp(value, 0.0, 0.9999);
  return mix(ramp[int(at)], ramp[int(at) + 1], fract(at));
}

mat3 rotationOf(vec3 vector) {
  float angle = max(length(vector), 1e-9), c = cos(angle);
  vec3 k = vector / angle, s = sin(angle) * k;
  return mat3(c, s.z, -s.y, -s.z, c, s.x, s.y, -s.x, c) + (1.0 - c) * outerProduct(k, k);
}

#define LOAD(i) { uvec4 t = texelFetch(splats, first + ivec2(i, 0), 0); \
  words[4 * i] = t.x; words[4 * i + 1] = t.y; words[4 * i + 2] = t.z; words[4 * i + 3] = t.w; }

void main() {
  ivec2 first = ivec2(gl_FragCoord.xy) * ivec2(5, 1);
  ellipse = paint = uvec4(0u);
  LOAD(0)
  vec3 offset = uintBitsToFloat(uvec3(words[0], words[1], words[2])) - position, local = view * offset;
  if (!(local.z > near)) return;
  LOAD(1) LOAD(2)
  vec2 strengths = unpackHalf2x16(words[3]); // the opacity, and the scale of the harmonics
  vec3 turn = 3.14159265 * vec3(unpackSnorm2x16(words[4]), unpackSnorm2x16(words[5]).x);
  vec3 scales = exp(vec3(unpackHalf2x16(words[5]).y, unpackHalf2x16(words[6]))) * (focal / local.z);

  vec2 limit = 0.65 * size / focal, slope = clamp(local.xy / local.z, -limit, limit);
  mat3 axes = view * rotationOf(turn);
  vec3 across = vec3(1.0, 0.0, -slope.x) * axes * scales, down = vec3(0.0, 1.0, -slope.y) * axes * scales;
  float a = dot(across, across), b = dot(across, down), c = dot(down, down);
  vec3 spanned = cross(across, down); // The determinant, taken from this, cannot go negative for a needle.
  float sharp = dot(spanned, spanned), blurred = sharp + BLUR * (a + c + BLUR);
  float major = 0.5 * (a + c) + BLUR + length(vec2(0.5 * (a - c), b)), angle = 0.5 * atan(2.0 * b, a - c + 1e-20);
  vec2 along = vec2(cos(angle), sin(angle)), deviations = min(sqrt(vec2(major, blurred / major)), 6e4);
  float opacity = strengths.x * (antialiased ? sqrt(sharp / blurred) : 1.0);

  vec3 colour = vec3(unpackHalf2x16(words[7]), unpackHalf2x16(words[8]).x);
  if (mode == 1) colour = ramped((log(local.z) - logDepths.x) / (logDepths.y - logDepths.x));
  else if (mode == 2) colour = vec3(1.0);
  else if (mode == 3) {
    float shading = min(1.0, 0.4 + dot(clamp(colour, 0.0, 1.0), vec3(1.0 / 3.0)));
    colour = shading * ramped(float((words[8] >> 16) & 255u) / 255.0);
  } else if (degree > 0) {
    LOAD(3) LOAD(4)
    colour += strengths.y / 127.0 * viewDependent(normalize(offset));
  }
  colour = max(colour, 0.0);
  uvec2 twoAxes = uvec2(packHalf2x16(along * deviations.x), packHalf2x16(vec2(-along.y, along.x) * deviations.y));
  ellipse = uvec4(floatBitsToUint(focal * local.xy / local.z), twoAxes);
  paint = uvec4(packHalf2x16(colour.rg), packHalf2x16(vec2(colour.b, opacity)), 0u, 0u);
}
