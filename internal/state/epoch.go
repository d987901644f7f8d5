package state

import "crypto/rand"

// NewEpoch returns a token for [Checkpoint].Epoch.
func NewEpoch() string { return rand.Text()[:13] }

// IsFormat1Epoch reports whether an epoch was begun by a build whose row ids named a file by its whole content and left the
// subject out. A run that finishes such an epoch must give the same ids, or the server would not know the repeats.
func IsFormat1Epoch(epoch string) bool { return len(epoch) == 12 }
