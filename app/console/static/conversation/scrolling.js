// Keeps the reader's place while content arrives above and below it.

const NEAR_END_PIXELS = 40;

export function keepPlace(scroller, content) {
  let isFollowing = true;
  let lastTop = 0;
  const toEnd = () => {
    scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
  };

  scroller.addEventListener("scroll", () => {
    if (scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PIXELS) isFollowing = true;
    else if (scroller.scrollTop < lastTop) isFollowing = false;
    lastTop = scroller.scrollTop;
  });
  // What the reader unfolds must not scroll away from them.
  content.addEventListener("click", (event) => {
    if (event.target.closest("summary, .link")) isFollowing = false;
  });
  const observer = new ResizeObserver(() => isFollowing && toEnd());
  observer.observe(content);
  observer.observe(scroller);

  return {
    isFollowing: () => isFollowing,
    follow() {
      isFollowing = true;
      toEnd();
    },
    reveal(element) {
      isFollowing = false;
      element.scrollIntoView({ block: "start" });
      element.focus({ preventScroll: true });
    },
    /** Runs `change`, and leaves `anchor` where it was on the screen. */
    holding(anchor, change) {
      const top = anchor?.getBoundingClientRect().top;
      change();
      if (!anchor?.isConnected) return;
      isFollowing = false;
      scroller.scrollTop += anchor.getBoundingClientRect().top - top;
    },
  };
}
