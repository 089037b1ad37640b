package sleep

// Wake wakes the goroutine that waits on a channel with room for one value. It never
// blocks, and several calls before the goroutine runs wake it once.
func Wake(waiter chan<- struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}
