// Package must holds what tests everywhere insist on. It imports nothing of this module, so any package's tests can use it.
package must

import (
	"testing"
	"time"
)

// Patience is how long a test waits for anything. It allows for a JVM that starts on a crowded machine.
const Patience = 3 * time.Minute

// Get returns the value of a call that cannot fail unless the test is wrong.
func Get[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Succeed ends the test if there is an error.
func Succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Await polls until something has happened, and ends the test if that takes longer than Patience.
func Await(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !happened(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
