"""Milliseconds from Enter to the next photo on the screen, in Chromium. It saves nothing of yours.

./run python benchmarks/review_latency.py RUN [--data DATA]

Each photo is looked at for a moment first, as by a quick user. The baseline presses at once, which
leaves the page no time to load ahead.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile

from playwright.sync_api import sync_playwright

from wsod2_d2.tables import table

PHOTOS = 12
PAUSES_MS = {"after half a second": 500, "at once": 0}
ACCEPT_AND_TIME = """async () => {
  const [before, started] = [document.getElementById("picture"), performance.now()];
  document.getElementById("accept").click();
  do await new Promise(requestAnimationFrame);
  while (document.getElementById("picture") === before);
  await new Promise((painted) => setTimeout(painted));
  return performance.now() - started;
}"""


def measure(address: str) -> None:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page, rows = browser.new_page(viewport={"width": 1366, "height": 768}), []
        page.goto(address)
        page.wait_for_selector(".box")
        for name, pause in PAUSES_MS.items():
            times = []
            for _ in range(PHOTOS):
                page.wait_for_timeout(pause)
                times.append(page.evaluate(ACCEPT_AND_TIME))
            rows.append((name, statistics.median(times), max(times)))
        print(page.inner_text("#progress"))
    print(table(("Enter", "median ms", "slowest"), rows, decimals=0))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        options = [*sys.argv[1:], "--port", "0", "--boxes", f"{folder}/boxes.json"]
        command = [sys.executable, "-m", "wsod2_d2", "review", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                measure(next(line for line in server.stdout if "http" in line).split()[-1])
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
