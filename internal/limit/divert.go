package limit

// DivertSources bounds the prefixes by which one service selects flows for the L7 tier.
const DivertSources = 1024
