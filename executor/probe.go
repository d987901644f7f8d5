package executor

import (
	"context"
	"errors"
	"os"

	"github.com/jobrun/jobrun/internal/state"
)

// Locked returns an error that wraps ErrLocked if a run of this job is under way, and else nil.
func (j *Job) Locked() error {
	folder, err := state.Locate(j.options.StateDir, j.Name())
	if err != nil {
		return nil
	}
	unlock, err := folder.Lock()
	if errors.Is(err, ErrLocked) {
		return err
	} else if err == nil {
		_ = unlock() // nothing was done under it
	}
	return nil
}

// Probe logs in once to each server that the job uses, in place of running it.
// It returns the outcome for each connection's name, where nil is success.
func (j *Job) Probe(ctx context.Context) (map[string]error, error) {
	scratch, err := os.MkdirTemp("", "jobrun-probe") // embedded servers must not touch the real state
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	r := newRun(ctx, j, scratch)
	defer r.fail(nil)
	outcomes := map[string]error{}
	for _, s := range r.servers {
		outcomes[s.Name] = r.masked(guard(func() error {
			if err := r.openServer(ctx, s); err != nil {
				return err
			}
			conn, err := s.dial(ctx)
			if err == nil {
				s.hangUp(conn)
			}
			return err
		}))
	}
	return outcomes, r.masked(r.closeAll())
}
