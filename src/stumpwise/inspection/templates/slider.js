const slider = document.getElementById("round"), play = document.getElementById("play");
let timer = null;

function drawRegions(cells) {
  const [xs, ys] = edges, across = xs.length - 1, paths = colours.map(() => "");
  [...cells].forEach((colour, cell) => {
    const i = cell % across, j = Math.floor(cell / across);
    paths[colour] += `M${xs[i]} ${ys[j]}H${xs[i + 1]}V${ys[j + 1]}H${xs[i]}z`;
  });
  document.getElementById("regions").innerHTML = paths.map((d, k) => `<path fill="${colours[k]}" d="${d}"/>`).join("");
}

function drawRows(weights, wrong) {
  const usual = Math.min(9, 50 / Math.sqrt(weights.length)), heaviest = Math.max(3, ...weights);
  for (const group of document.querySelectorAll("#stage [data-row]")) {
    const row = Number(group.dataset.row), radius = Math.min(26, Math.max(1.6, usual * Math.sqrt(weights[row])));
    group.firstChild.setAttribute("r", radius);
    group.lastChild.setAttribute("r", wrong.has(row) ? radius + 3 : 0);
  }
  document.querySelectorAll("#weights path").forEach((path, isWrong) => {
    const bar = (weight, row) => wrong.has(row) == isWrong ? `M${row + 0.1} 100v${-100 * weight / heaviest}h0.8V100z` : "";
    path.setAttribute("d", weights.map(bar).join(""));
  });
}

function show() {
  const round = rounds[slider.value - 1];
  document.querySelectorAll("#numbers dd").forEach((cell, k) => cell.textContent = round.cells[k]);
  if (round.regions) drawRegions(round.regions);
  drawRows(round.weights, new Set(round.wrong));
}

function stop() {
  clearInterval(timer);
  timer = null;
  play.textContent = "Play";
}

play.onclick = () => {
  if (timer) return stop();
  if (slider.value == slider.max) slider.value = 1;
  show();
  play.textContent = "Pause";
  timer = setInterval(() => {
    slider.stepUp();
    show();
    if (slider.value == slider.max) stop();
  }, Math.max(100, Math.min(900, 12000 / rounds.length)));
};
slider.oninput = () => { stop(); show(); };
show();
