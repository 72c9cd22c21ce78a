// What the tests of the profile's report do in the browser. It runs before the page's own scripts,
// and touches only what a user can see.

const errors = [];
addEventListener("error", (event) => errors.push(event.message));

const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((node) => node.textContent);

function type(query) {
  all("#search")[0].value = query;
  all("#search")[0].dispatchEvent(new Event("input"));
}

function colouredPixels(id) {
  const canvas = all(`#${id}`)[0];
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((red, i) => i % 4 === 0 && data[i + 2] - red > 100).length;
}

const pictureOfTimeline = () => all("#timeline")[0].toDataURL();

function pointAtTimeline(action, [x, y]) {
  const canvas = all("#timeline")[0];
  const { left, top } = canvas.getBoundingClientRect();
  canvas.dispatchEvent(new PointerEvent(action, { clientX: left + x, clientY: top + y }));
}

function dragOnTimeline(from, to) {
  pointAtTimeline("pointerdown", from);
  pointAtTimeline("pointermove", to);
  pointAtTimeline("pointerup", to);
}

/** Moves the pointer until a tip shows, and says where that is. */
function findCall() {
  const { clientWidth, clientHeight } = all("#timeline")[0];
  for (let y = 5; y < clientHeight; y += 10) {
    for (let x = 0; x < clientWidth; ++x) {
      pointAtTimeline("pointermove", [x, y]);
      if (!all("#tip")[0].hidden) return [x, y];
    }
  }
  throw new Error("the timeline has no call");
}

function answer(steps) {
  let value = null;
  try {
    value = steps();
  } catch (error) {
    errors.push(error.stack);
  }
  const output = Object.assign(document.createElement("output"), { id: "answer" });
  output.textContent = JSON.stringify({ errors, value });
  document.body.append(output);
}
