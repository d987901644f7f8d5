//go:build linux

package tests

import (
	"errors"
	"flag"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

var (
	crashSeed  = flag.Uint64("crash.seed", 1, "chooses the faults of the crash tests and their delays")
	crashKills = flag.Int("crash.kills", shortKills, "how often each job of the crash tests is killed; more than the default also adds the slowest cases")
)

const shortKills = 3

func longForm() bool { return *crashKills > shortKills }

// trial puts a rig through faults, beside a twin that gets the same input and none.
type trial struct {
	*rig
	twin   *rig
	random *rand.Rand
	tally  map[string]int
	kills  int
	// startUp is how long the last run took to open everything.
	startUp time.Duration
}

func (s *crashServers) newTrial(t *testing.T, source crashSource, keyed bool, tally map[string]int) *trial {
	random := rand.New(rand.NewPCG(*crashSeed, uint64(crc32.ChecksumIEEE([]byte(t.Name())))))
	return &trial{rig: s.newRig(t, source, keyed), twin: s.newRig(t, source, keyed), random: random, tally: tally}
}

// eachJob runs a test for the stateless and the keyed job behind each source that is chosen.
func eachJob(t *testing.T, chosen func(name string) bool, test func(*trial)) {
	servers, tally := &crashServers{db: testserver.StartPostgres(t, nil), maria: testserver.StartMariaDB(t, nil)}, map[string]int{}
	for _, source := range crashSources {
		for _, shape := range []string{"stateless", "keyed"} {
			if name := source.name + "-" + shape; chosen(name) && (source.exact || shape == "stateless") {
				t.Run(name, func(t *testing.T) {
					if source.settings == jmsSettings {
						servers.mq = testserver.StartActiveMQ(t, testserver.ActiveMQOptions{})
					}
					c := servers.newTrial(t, source, shape == "keyed", tally)
					test(c)
					c.finish(c.launch())
					c.twin.finish(c.twin.launch())
					tally["rows fed"] += c.fed * len(c.sides)
					tally["rows repeated, where allowed"] += c.compare(c.twin)
				})
			}
		}
	}
	t.Logf("seed %d: %v", *crashSeed, tally)
}

func TestCrashesChangeNoOutput(t *testing.T) {
	longOnly := []string{"only_new-keyed", "work_queue-keyed", "jms-stateless"} // they differ little from their neighbours
	longOnly = append(longOnly, "s3_watch-keyed", "s3_move_to-stateless", "s3_move_to-keyed")
	longOnly = append(longOnly, "sftp_watch-stateless", "sftp_watch-keyed", "sftp_move_to-keyed")
	eachJob(t, func(name string) bool { return longForm() || !slices.Contains(longOnly, name) }, func(c *trial) {
		kills := []func(){c.killAtWork, c.killInRecovery, c.killInPublishing}
		outages := []func(){c.cutMidFrame, c.stall, c.restartServer}
		for round := 0; c.kills < *crashKills; round++ {
			c.feed()
			// The first three rounds have one kill of each kind.
			kills[round%len(kills)]()
			c.changeTheWorld()
			for round >= len(kills) && c.random.IntN(2) == 0 {
				kills[c.random.IntN(len(kills))]()
			}
			if round%2 == 0 {
				c.stopEarly()
			}
			if round%8 == 1 {
				c.rotateLogs()
			}
			c.endRound()
			if round%4 == 1 {
				c.feed()
				outages[c.random.IntN(len(outages))]()
				c.endRound()
			}
		}
	})
}

func TestAFullDiskChangesNoOutput(t *testing.T) {
	jobs := []string{"move_to-stateless", "watch-stateless", "jetstream-keyed", "eftl-stateless"}
	eachJob(t, func(name string) bool { return slices.Contains(jobs, name) }, func(c *trial) {
		c.must(os.Mkdir(c.path("disk"), 0o755))
		fill := c.limitFileSize
		if unix.Mount("tmpfs", c.path("disk"), "tmpfs", 0, "size=32m") == nil {
			c.t.Cleanup(func() { c.must(unix.Unmount(c.path("disk"), unix.MNT_DETACH)) })
			fill = c.fillDisk
		}
		for failures := 0; failures < *crashKills; {
			c.feed()
			if fill() {
				failures++
				c.tally["runs that met a full disk"]++
			}
			c.endRound()
		}
	})
}

func (c *trial) feed() {
	c.rig.feed()
	c.twin.feed()
}

// endRound lets a keyed job that ends get through its input. Its steps start anew
// with each run that succeeds, so the twin's runs must see the same rows.
func (c *trial) endRound() {
	if !c.source.stream && len(c.sides) > 1 {
		c.finish(c.launch())
		c.twin.finish(c.twin.launch())
	}
}

func (r *rig) launch() *process { return r.start("job.yaml", "--state", "disk/state", "--verbose") }

// finish lets a run take all the input, and expects it to end well.
func (r *rig) finish(p *process) {
	r.t.Helper()
	if r.awaitEnd(p); r.source.stream {
		_ = p.cmd.Process.Signal(syscall.SIGTERM) // if it has failed, the result shows that
	}
	p.wait().expect(0)
}

// awaitEnd waits until the process has ended, or its stream has nothing more for it.
func (r *rig) awaitEnd(p *process) {
	r.t.Helper()
	p.await(func() bool { return p.hasStarted() && r.caughtUp() }, 5*time.Millisecond)
}

func (r *rig) caughtUp() bool { return r.source.stream && r.source.consumed(r) }

func (p *process) hasStarted() bool { return strings.Contains(p.stderr.String(), "msg=started") }

// await polls until something happens or the process ends.
func (p *process) await(happened func() bool, every time.Duration) {
	p.t.Helper()
	for deadline := time.Now().Add(must.Patience); !happened(); {
		select {
		case <-p.done:
			return
		case <-time.After(every):
		}
		if time.Now().After(deadline) {
			p.t.Fatalf("the job is stuck; it printed:\n%s", p.stderr.String())
		}
	}
}

// closely is the polling interval for moments that pass quickly.
const closely = 200 * time.Microsecond

func (c *trial) started() *process {
	began, p := time.Now(), c.launch()
	p.await(p.hasStarted, closely)
	c.startUp = time.Since(began)
	return p
}

// between draws a number whose every order of magnitude is as likely, which suits fast and slow machines alike.
func (c *trial) between(least, most float64) float64 {
	return least * math.Pow(most/least, c.random.Float64())
}

func (c *trial) pause(most time.Duration) {
	time.Sleep(time.Duration(c.between(float64(most/100), float64(most))))
}

// kill counts only if the process was still there. One that was not must have ended well.
func (c *trial) kill(p *process, when string) {
	c.t.Helper()
	if got := p.signal(syscall.SIGKILL); got.code == -1 {
		c.kills++
		c.tally["kills "+when]++
	} else {
		got.expect(0)
	}
}

// killAtWork strikes once some number of new rows are out, which is the same place on a fast machine and a slow one.
func (c *trial) killAtWork() {
	sent := func() uint64 {
		stream, err := c.js.Stream(c.t.Context(), c.branches[len(c.branches)-1].name)
		if err != nil {
			return 0 // the first run creates it
		}
		return stream.CachedInfo().State.Msgs
	}
	goal := sent() + c.random.Uint64N(portion)
	p := c.started()
	p.await(func() bool { return sent() > goal || c.caughtUp() }, time.Millisecond)
	c.pause(10 * time.Millisecond)
	c.kill(p, "at work")
}

// killInRecovery strikes while a run opens its components, which is when it finishes what the last one left.
func (c *trial) killInRecovery() {
	p := c.launch()
	time.Sleep(time.Duration(float64(c.startUp) * (0.2 + 0.8*c.random.Float64())))
	c.kill(p, "in recovery")
}

// killInPublishing strikes just after the checkpoint with which a run commits, and which names no journal.
func (c *trial) killInPublishing() {
	const checkpoint = "disk/state/crash.checkpoint"
	p := c.started()
	before := c.read(checkpoint)
	if c.source.stream {
		c.pause(100 * time.Millisecond)
		_ = p.cmd.Process.Signal(syscall.SIGTERM) // if it has failed, the result shows that
	}
	onBroker := strings.Contains(c.source.settings, "durable") || c.source.name == "kafka"
	if len(c.sides) > 1 && onBroker {
		c.pause(c.startUp) // the checkpoint is not a file, and ending takes about as long as starting
	} else {
		p.await(func() bool {
			now := c.read(checkpoint)
			return now != before && !strings.Contains(now, `"journals"`)
		}, closely)
		c.pause(10 * time.Millisecond)
	}
	c.kill(p, "in publishing")
}

// stopEarly ends a run in good order before it has caught up with the one that was killed.
func (c *trial) stopEarly() {
	// A run that ends dies of a signal that comes after its report.
	if got := c.started().signal(syscall.SIGTERM); c.source.stream || got.code != 128+int(syscall.SIGTERM) && got.code != -1 {
		got.expect(0)
	}
	c.tally["early stops"]++
}

// trap sets a fault on every proxy, some way into what the job sends or receives, and waits until one has struck.
func (c *trial) trap(p *process, set func(*componenttest.Proxy, componenttest.Direction, int) <-chan struct{}) bool {
	var traps []<-chan struct{}
	for _, proxy := range c.proxies {
		way := componenttest.Direction(c.random.IntN(2))
		traps = append(traps, set(proxy, way, int(c.between(100, 20_000))))
		defer set(proxy, way, math.MaxInt)
	}
	struck := func() bool {
		return slices.ContainsFunc(traps, func(trap <-chan struct{}) bool {
			select {
			case <-trap:
				return true
			default:
				return false
			}
		})
	}
	p.await(func() bool { return struck() || c.caughtUp() }, 5*time.Millisecond)
	return struck()
}

func (c *trial) cutMidFrame() {
	p := c.started()
	if c.trap(p, (*componenttest.Proxy).CutAfter) {
		c.tally["cuts"]++
	}
	c.rideOut(p)
}

func (c *trial) stall() {
	p := c.started()
	if c.trap(p, (*componenttest.Proxy).StallAfter) {
		c.tally["stalls"]++
		time.Sleep(responseTimeout * 5 / 4)
	}
	for _, proxy := range c.proxies {
		proxy.Cut()
	}
	c.rideOut(p)
}

func (c *trial) restartServer() {
	p := c.started()
	c.pause(30 * time.Millisecond)
	switch {
	case c.mq != nil && longForm():
		c.mq.Restart(c.t)
	case c.ftl != nil:
		const serviceRestart = 1012 // a WebSocket close code
		c.ftl.Restart(serviceRestart)
	case c.random.IntN(3) == 0:
		c.db.Stop()
		c.db.Start()
	default:
		c.bus.Restart()
	}
	c.tally["server restarts"]++
	c.rideOut(p)
}

// rideOut expects the run to get over an outage, unless that took a transaction which was only waiting for its commit.
func (c *trial) rideOut(p *process) {
	c.t.Helper()
	if !c.source.stream && p.wait().code == 1 {
		p.wait().expect(1, "_table: ", "written") // nothing was, or the server cannot tell
		c.tally["runs that lost their transaction"]++
		p = c.launch()
	}
	c.finish(p)
}

// fillDisk runs the job with little room for its files and state, and reports whether it ran out.
func (c *trial) fillDisk() bool {
	var disk unix.Statfs_t
	filler, err := os.Create(c.path("disk/filler"))
	c.must(errors.Join(err, unix.Statfs(c.path("disk"), &disk)))
	room := int64(c.between(4<<10, 200<<10))
	c.must(errors.Join(unix.Fallocate(int(filler.Fd()), 0, 0, int64(disk.Bavail)*disk.Bsize-room), filler.Close()))
	defer func() { c.must(os.Remove(filler.Name())) }()
	return c.failsFor(c.launch(), "no space left on device")
}

// limitFileSize stands in for fillDisk where mounting is not allowed.
func (c *trial) limitFileSize() bool {
	p, size := c.launch(), uint64(c.between(1<<10, 50<<10))
	c.must(unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: size}, nil))
	return c.failsFor(p, "file too large")
}

func (c *trial) failsFor(p *process, cause string) bool {
	c.awaitEnd(p)
	got := p.signal(syscall.SIGTERM)
	if got.code != 0 {
		got.expect(1, cause)
	}
	return got.code != 0
}
