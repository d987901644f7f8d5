// Package supervisor is one process's part among the copies of a job. The copies keep a roster in a shared
// store, by which they elect a leader for each partition. The supervisor renews this process's lease in it,
// and starts and stops an ordinary run for each partition that it leads. No two machines' clocks are compared.
package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/cluster"
	"github.com/jobrun/jobrun/internal/state"
)

const (
	rosterLog = "roster"
	// beatsPerLease sets how often a process writes to the roster, and so how soon it learns of a change.
	beatsPerLease = 10
)

var (
	// ErrTakenOver ends the run of a partition, and not the process.
	ErrTakenOver = errors.New("another copy of the job has taken over")
	// ErrInterrupted means that a job that would have ended was stopped first.
	ErrInterrupted = errors.New("interrupted before the input ended")
)

// Run is the run of one partition.
type Run interface {
	// ToEnd runs until the input ends, or until the run is stopped or aborted.
	ToEnd() error
	// Stop lets the run finish the rows on their way, and Abort does not. Neither waits.
	Stop()
	Abort(cause error)
	// Retire is called once ToEnd has returned. Lost says that another copy has taken over.
	Retire(lost bool)
}

// Supervisor has its exported fields set before Work is called.
type Supervisor struct {
	// ID names this process, and Folder its state folder.
	ID, Folder string
	Store      cluster.Store
	Partitions int
	Lease      time.Duration
	Log        *slog.Logger
	// Endless says that the job runs until it is signalled. Otherwise, Stop may end it.
	Endless bool
	Stop    *components.Stop
	// Movable says that a partition can be stopped for another copy's sake without changing any result.
	Movable bool
	// Start makes the run of a partition.
	Start func(partition int) (Run, error)
	// Retry is told the outcome of each write to the roster. After a fault it waits, at most
	// so long, or returns an error if there is to be no other attempt.
	Retry func(fault error, longest time.Duration) error

	// leaseEnd is the time until which no other copy can have taken over.
	leaseEnd atomic.Pointer[time.Time]
	standby  atomic.Bool

	// The goroutine of Work owns the rest. Working ends when the process is to take no more partitions, and stop those it has.
	working           context.Context
	leave             context.CancelFunc
	fail              context.CancelCauseFunc
	self              Member
	listed            bool
	watch             Watch
	running           map[int]*partition
	ended             chan *partition
	freed             []int // ended, and still this process's in the roster
	started, lastBusy time.Time
}

type partition struct {
	Run
	number int
	// handedOver says that the run was stopped for another copy's sake.
	handedOver bool
	err        error
}

// Work leads partitions until they are all done, reading ends, or one fails. It reports a failure to fail, which ends ctx.
func (s *Supervisor) Work(ctx, reading context.Context, fail context.CancelCauseFunc) error {
	s.working, s.leave = context.WithCancel(reading)
	defer s.leave()
	s.fail, s.running, s.ended = fail, map[int]*partition{}, make(chan *partition, s.Partitions)
	s.self.Lease, s.started, s.lastBusy = s.Lease, time.Now(), time.Now()
	pause, stopping := s.Lease/beatsPerLease, s.working.Done()
	for {
		s.self.Leaving = s.working.Err() != nil || len(s.self.Done) == s.Partitions
		if s.self.Leaving && len(s.running) == 0 {
			_ = s.beat(true) // failing that, the lease lapses
			if ctx.Err() == nil && !s.Endless && reading.Err() != nil && len(s.self.Done) < s.Partitions {
				return ErrInterrupted
			}
			return context.Cause(ctx)
		}
		fault := s.beat(false)
		if fault != nil {
			s.watch = Watch{} // the others may have been as unable to write
		}
		if err := s.Retry(fault, pause); err != nil {
			fail(err)
		} else if fault != nil && len(s.ended) == 0 {
			continue
		}
		select {
		case p := <-s.ended:
			s.retire(p)
			for len(s.ended) > 0 {
				s.retire(<-s.ended)
			}
		case <-stopping:
			stopping = nil
		case <-time.After(pause):
		}
	}
}

// StandsBy reports whether other copies have all the work. It is safe for concurrent use.
func (s *Supervisor) StandsBy() bool { return s.standby.Load() }

// Lapsed reports whether the others may have given this process up for dead. It is safe for concurrent use.
func (s *Supervisor) Lapsed() bool { return !time.Now().Before(*s.leaseEnd.Load()) }

// ReadRoster returns the roster with its sequence.
func ReadRoster(ctx context.Context, store cluster.Store, partitions int) (*Roster, uint64, error) {
	list := NewRoster(partitions)
	sequence, text, err := store.Last(ctx, rosterLog)
	if err != nil || sequence == 0 {
		return list, sequence, err
	}
	if err := json.Unmarshal(text, list); err != nil {
		return list, sequence, fmt.Errorf("the roster in %s is damaged (%w); %s", store, err, state.ResetAdvice)
	}
	return list, sequence, nil
}

// AwaitNoCopies waits until the copies in the roster are known to be dead, and fails if one is alive.
// A copy that had the given state folder is dead, since the caller holds its lock.
func AwaitNoCopies(ctx context.Context, store cluster.Store, folder string, lease time.Duration) error {
	for watch := new(Watch); ; time.Sleep(lease / beatsPerLease) {
		began := time.Now()
		list, sequence, err := ReadRoster(ctx, store, 0)
		if err != nil && sequence == 0 { // a damaged roster is a reason to reset
			return err
		}
		list.Succeed("", folder)
		watch.Expire(list, began, time.Now())
		if len(list.Members) == 0 {
			return nil
		}
		for id := range list.Members {
			if watch.Alive(id) {
				return fmt.Errorf("%w: the run %s uses %s; stop every copy first", state.ErrLocked, id, store)
			}
		}
	}
}

// beat renews this process's entry, or takes it out, and then does what the roster says.
func (s *Supervisor) beat(last bool) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.working), min(max(s.Lease/3, time.Second), 10*time.Second))
	defer cancel()
	for {
		began := time.Now()
		list, sequence, err := ReadRoster(ctx, s.Store, s.Partitions)
		if err != nil {
			return err
		} else if len(list.Owners) != s.Partitions {
			return fmt.Errorf("%s holds the state of %d partitions, and the job now has %d; undo the change or, %s",
				s.Store, len(list.Owners), s.Partitions, state.ResetAdvice)
		}
		if _, present := list.Members[s.ID]; !present && len(s.running) > 0 {
			s.abandon()
			return nil
		}
		s.watch.Expire(list, began, time.Now())
		targets := s.revise(list, last)
		text, err := json.Marshal(list)
		if err != nil {
			return err
		}
		if _, err := s.Store.Append(ctx, rosterLog, sequence, text); errors.Is(err, cluster.ErrFenced) {
			continue
		} else if err != nil || last {
			return err
		}
		s.leaseEnd.Store(new(began.Add(s.Lease)))
		s.listed, s.freed = true, nil
		if s.self.Beat%100 == 1 {
			_ = s.Store.Trim(ctx, rosterLog, sequence) // the next time does as well
		}
		return s.follow(list, targets)
	}
}

// revise makes this process's changes to the roster, and returns who should lead each partition.
func (s *Supervisor) revise(list *Roster, last bool) []string {
	if !s.listed {
		list.Succeed(s.ID, s.Folder)
	}
	s.self.Beat, s.self.Folder = s.self.Beat+1, s.Folder
	list.Members[s.ID] = s.self
	if last {
		list.Remove(s.ID, "")
	}
	for number, owner := range list.Owners {
		if owner == s.ID && s.running[number] == nil && (s.self.Leaving || slices.Contains(s.freed, number)) {
			list.Owners[number] = ""
		}
	}
	targets := list.Balanced(s.ID)
	for number, target := range targets {
		if target == s.ID && list.Owners[number] == "" {
			list.Owners[number] = s.ID
		}
	}
	return targets
}

// follow starts the partitions that are this process's, and stops those that should go to another.
func (s *Supervisor) follow(list *Roster, targets []string) error {
	for number, owner := range list.Owners {
		switch p := s.running[number]; {
		case owner != s.ID:
		case p == nil:
			if err := s.start(number); err != nil {
				return err
			}
		case targets[number] != s.ID && s.Movable && !p.handedOver:
			s.Log.Info("handing over to another copy", "partition", number)
			p.handedOver = true
			p.Stop()
		}
	}
	standby := len(s.running) == 0 && !s.self.Leaving
	if standby && !s.StandsBy() && (s.Partitions == 1 || len(list.Members) > s.Partitions) {
		s.Log.Warn("standing by: another copy of the job is at work, and this one takes over when that ends or dies")
	}
	s.standby.Store(standby)
	s.applyStop(list)
	return nil
}

// applyStop holds the whole process to the input's `stop`. Work that a dead copy has left is waited for.
func (s *Supervisor) applyStop(list *Roster) {
	for number, owner := range list.Owners {
		if s.Stop == nil || owner != s.ID && !s.watch.Alive(owner) && !slices.Contains(s.self.Done, number) {
			return
		}
	}
	if s.Stop.After > 0 && time.Since(s.started) >= s.Stop.After && (s.StandsBy() || s.Partitions > 1) ||
		s.Stop.Idle > 0 && time.Since(s.lastBusy) >= s.Stop.Idle && s.StandsBy() {
		s.leave()
	}
}

func (s *Supervisor) start(number int) error {
	run, err := s.Start(number)
	if err != nil {
		return err
	}
	p := &partition{Run: run, number: number}
	s.running[number] = p
	go func() {
		defer context.AfterFunc(s.working, run.Stop)()
		p.err = run.ToEnd()
		// A broker that throws this run out for the new leader's sake may be heard before the roster is.
		if p.err != nil && !errors.Is(p.err, ErrTakenOver) && s.Lapsed() && s.working.Err() == nil {
			s.Log.Info("the run ended while its lease had lapsed", "partition", number, "error", p.err)
			p.err = ErrTakenOver
		}
		s.ended <- p
	}()
	return nil
}

// abandon ends all runs at once, since the others have given this process up for dead.
func (s *Supervisor) abandon() {
	for _, p := range s.running {
		p.Abort(ErrTakenOver)
	}
	for len(s.running) > 0 {
		s.retire(<-s.ended)
	}
}

// retire takes note of a run that has ended. One that failed ends the process.
func (s *Supervisor) retire(p *partition) {
	lost := errors.Is(p.err, ErrTakenOver)
	stopped := p.handedOver || s.working.Err() != nil
	switch {
	case lost:
		s.Log.Warn("this process was silent for longer than takeover_after, and "+ErrTakenOver.Error(), "partition", p.number)
	case p.err == nil && !s.Endless:
		s.self.Done = append(s.self.Done, p.number)
	case p.err == nil || stopped && errors.Is(p.err, ErrInterrupted):
	case s.Partitions > 1:
		s.fail(fmt.Errorf("partition %d: %w", p.number, p.err))
	default:
		s.fail(p.err)
	}
	s.freed, s.lastBusy = append(s.freed, p.number), time.Now()
	delete(s.running, p.number)
	p.Retire(lost)
}
