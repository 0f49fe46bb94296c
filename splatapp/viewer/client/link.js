// The websocket to the viewer. Calls are answered in order, and the link reopens by itself.

const RETRY_MILLISECONDS = 1000;

/** A call was cut off. The header says so, so it needs no message of its own. */
export class Offline extends Error {}

export class Link {
  #socket;
  #waiting = [];
  open = false;

  constructor({ onopen, onstate, onclose }) {
    const connect = () => {
      const socket = (this.#socket = new WebSocket(new URL("./", location.href).href.replace(/^http/, "ws")));
      socket.binaryType = "arraybuffer";
      socket.onopen = () => ((this.open = true), onopen());
      socket.onmessage = ({ data }) => {
        const end = 4 + new DataView(data).getUint32(0, true);
        const { state, answer, error } = JSON.parse(new TextDecoder().decode(data.slice(4, end)));
        if (state) onstate(state);
        else if (answer) this.#waiting.shift().resolve({ ...answer, payload: data.slice(end) });
        else this.#waiting.shift().reject(new Error(error));
      };
      socket.onclose = () => {
        this.open = false;
        for (const { reject } of this.#waiting.splice(0)) reject(new Offline("The viewer is not connected."));
        onclose();
        setTimeout(connect, RETRY_MILLISECONDS);
      };
    };
    connect();
  }

  get idle() {
    return !this.#waiting.length;
  }

  call(call, fields = {}) {
    if (!this.open) return Promise.reject(new Offline("The viewer is not connected."));
    this.#socket.send(JSON.stringify({ call, ...fields }));
    return new Promise((resolve, reject) => this.#waiting.push({ resolve, reject }));
  }

  close() {
    this.#socket.close();
  }
}
