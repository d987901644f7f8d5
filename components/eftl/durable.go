package eftl

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

// A durable keeps the matcher that it was made with. The server refuses a subscriber that has another, but
// lets in one that has none, and gives it only what the old one matches. So the input notes that there was one.

const newDurableAdvice = "read what waits with the former matcher, and then give durable a new name"

// explainRefusal adds the likely cause to the server's refusal of a subscription that is well formed.
func explainRefusal(err error, subscription *wire.Subscription) error {
	refusal, refused := errors.AsType[*wire.Error](err)
	if !refused || refusal.Code != wire.CodeSubscribeInvalid || subscription.Durable == "" {
		return err
	}
	return fmt.Errorf("%w; if matcher has changed since the durable %q was made, %s", err, subscription.Durable, newDurableAdvice)
}

// matcherPath returns the file that has the matcher of the job file's durable, or "" if there is no such durable.
func (in *Input) matcherPath() (string, error) {
	if in.Durable == "" || in.Connection.Embedded() {
		return "", nil
	}
	dir, err := in.run.Dir()
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", in.clientIDs(overrides{}), in.Durable, in.DurableType))
	return filepath.Join(dir, fmt.Sprintf("matcher-%x.json", sum[:8])), err
}

func (in *Input) hasMatcher() bool { return len(wire.MatcherFields(string(in.Matcher))) > 0 }

func (in *Input) checkMatcherKept() error {
	path, err := in.matcherPath()
	if path == "" || err != nil || in.hasMatcher() {
		return err
	}
	former, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return fmt.Errorf("matcher is gone, but the durable %q was made with %s and keeps no other messages; %s",
		in.Durable, former, newDurableAdvice)
}

func (in *Input) noteMatcher() error {
	path, err := in.matcherPath()
	if path == "" || err != nil || !in.hasMatcher() {
		return err
	}
	return os.WriteFile(path, []byte(in.Matcher), 0o600)
}
