// Package wake tells a waiting goroutine that something has changed.
package wake

// Signal holds at most one wake-up, so the goroutine that receives from it must look for itself at what has changed.
type Signal chan struct{}

// New returns a signal that has not been sent.
func New() Signal { return make(Signal, 1) }

// Send never waits.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
