package file

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"time"

	"github.com/jobrun/jobrun/internal/store"
)

// settler tells the files that have stopped changing from those that are still being written.
type settler struct {
	store store.Store
	quiet time.Duration
	seen  map[storedPath]sighting
	// awaitsClose says that a quiet file is waited for while it is open for writing. Otherwise it is left for later.
	awaitsClose bool
	log         *slog.Logger
}

type sighting struct {
	stamp store.Stamp
	since time.Time
	// open says that it was quiet, but open for writing.
	open bool
}

// split returns the settled files, the others, and the time at which the first of those may be settled.
func (s *settler) split(files []candidate, now time.Time) (settled, waiting []candidate, next time.Time) {
	seen := map[storedPath]sighting{}
	for _, file := range files {
		last, known := s.seen[file.Path]
		if !known || last.stamp != file.Stamp {
			last = sighting{stamp: file.Stamp, since: now}
			// The file system's clock may be another machine's, so it counts only at first sight.
			if changed := time.Unix(0, file.Changed); !known && changed.Before(now) {
				last.since = changed
			}
		}
		due := last.since.Add(s.quiet)
		quiet := !due.After(now)
		if !file.regular || quiet && !file.isBeingWritten(s.store) {
			settled = append(settled, file)
			continue
		}
		if quiet && !last.open {
			s.log.Info("a file is not read while a program has it open for writing", "file", file.path())
		}
		last.open = quiet
		seen[file.Path], waiting = last, append(waiting, file)
		if quiet && !s.awaitsClose {
			continue
		} else if quiet {
			due = now
		}
		if next.IsZero() || due.Before(next) {
			next = due
		}
	}
	s.seen = seen
	return settled, waiting, next
}

// await returns the files, in their order, that settle within the limit, and those that do not.
// A file that disappears meanwhile is in neither list.
func (s *settler) await(ctx context.Context, files []candidate, limit time.Duration) (settled, late []candidate, err error) {
	deadline := time.Now().Add(limit)
	ready := map[storedPath]candidate{}
	for late = files; ; {
		var done []candidate
		var next time.Time
		done, late, next = s.split(late, time.Now())
		for _, file := range done {
			ready[file.Path] = file
		}
		if next.IsZero() || next.After(deadline) {
			break
		}
		// Files that came together settle together, and need not be looked at after each one.
		const shortest = 20 * time.Millisecond
		if err := sleep(ctx, max(time.Until(next), shortest)); err != nil {
			return nil, nil, err
		}
		late, err = examineAgain(s.store, late)
		if err != nil {
			return nil, nil, err
		}
	}
	for _, file := range files {
		if file, ok := ready[file.Path]; ok {
			settled = append(settled, file)
		}
	}
	return settled, late, nil
}

func examineAgain(s store.Store, files []candidate) ([]candidate, error) {
	var present []candidate
	for _, file := range files {
		now, err := examine(s, file.path())
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		file.Stamp, file.regular, file.inode = now.Stamp, now.regular, now.inode
		present = append(present, file)
	}
	return present, nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
