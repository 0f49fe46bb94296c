// A worker that orders the kept Gaussians from far to near, with a radix sort of their depths.

let means, kept, keys, rows;

onmessage = ({ data }) => {
  if (data.means) {
    means = data.means;
    [keys, rows] = [0, 1].map(() => [0, 1].map(() => new Uint32Array(means.length / 3)));
  }
  if (data.kept) kept = data.kept;
  const count = measure(data);
  for (const [pass, shift] of [0, 11, 22].entries()) scatter(count, shift, pass % 2);
  const order = rows[1].slice(0, count);
  postMessage({ order, logDepths: logDepths(order, data) }, [order.buffer]);
};

/** Lists those in front of the camera. A positive float's bits, inverted, sort from far to near. */
function measure({ axes: [, , [x, y, z]], position, near }) {
  const [listed, depths] = [rows[0], new Float32Array(keys[0].buffer)];
  const offset = x * position[0] + y * position[1] + z * position[2] + near;
  let count = 0;
  for (let row = 0; row < listed.length; row++) {
    const depth = x * means[3 * row] + y * means[3 * row + 1] + z * means[3 * row + 2] - offset;
    if (depth > 0 && kept[row >> 3] & (1 << (row & 7))) {
      depths[count] = depth;
      listed[count++] = row;
    }
  }
  return count;
}

function scatter(count, shift, side) {
  const [fromKeys, toKeys, fromRows, toRows] = [keys[side], keys[1 - side], rows[side], rows[1 - side]];
  const starts = new Uint32Array(2049);
  for (let i = 0; i < count; i++) starts[((~fromKeys[i] >>> shift) & 2047) + 1]++;
  for (let digit = 1; digit < 2048; digit++) starts[digit] += starts[digit - 1];
  for (let i = 0; i < count; i++) {
    const place = starts[(~fromKeys[i] >>> shift) & 2047]++;
    toKeys[place] = fromKeys[i];
    toRows[place] = fromRows[i];
  }
}

/** The span of depth in the picture, without outliers, for the depth ramp. */
function logDepths(order, { axes, position, slopes }) {
  const seen = [];
  for (let i = 0; i < order.length; i += 1 + (order.length >> 11)) {
    const offset = position.map((p, axis) => means[3 * order[i] + axis] - p);
    const [x, y, z] = axes.map((axis) => axis[0] * offset[0] + axis[1] * offset[1] + axis[2] * offset[2]);
    if (Math.abs(x) < z * slopes[0] && Math.abs(y) < z * slopes[1]) seen.push(Math.log(z));
  }
  const [nearest, furthest] = [0.98, 0.02].map((share) => seen[Math.floor(share * seen.length)] ?? 0);
  return [nearest, Math.max(furthest, nearest + 1e-3)];
}
