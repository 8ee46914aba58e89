/** Calls run one after another, so that an old answer is never drawn over a newer one. */
export function oneAtATime(task) {
  let last;
  return (...args) => (last = Promise.allSettled([last]).then(() => task(...args)));
}

export function debounced(task, milliseconds = 200) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(task, milliseconds);
  };
}

/** Runs `task` now, and again after each pause while the tab is in view. */
export function repeat(task, milliseconds) {
  let timer;
  const run = oneAtATime(async () => {
    clearTimeout(timer);
    try {
      await task();
    } finally {
      timer = setTimeout(runIfVisible, milliseconds);
    }
  });
  const runIfVisible = () => document.hidden || run();
  document.addEventListener("visibilitychange", runIfVisible);
  return run();
}
