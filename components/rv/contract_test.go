package rv_test

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/components/rv"
	wire "github.com/jobrun/jobrun/internal/wire/rv"
)

func TestOutputContract(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	published := map[string][]int64{}
	daemon := startDaemon(t, wire.StandInOptions{OnPublish: func(subject string, message []byte) bool {
		mu.Lock()
		defer mu.Unlock()
		published[subject] = append(published[subject], int64(binary.BigEndian.Uint64(message[len(message)-8:])))
		return true
	}})
	var cases atomic.Int32
	componenttest.TestSink(t, componenttest.Sink{
		Types: rv.Types(), Server: daemon.Addr(), Restart: func(*testing.T) { daemon.Disconnect() },
		Setup: func(_ *testing.T, addr string) (string, func() []int64) {
			subject := fmt.Sprint("case.", cases.Add(1))
			return fmt.Sprintf(`{type: rv_output, subject: %s, connection: {type: rv, url: %q}}`, subject, addr), func() []int64 {
				mu.Lock()
				defer mu.Unlock()
				return published[subject]
			}
		},
	})
}

func TestInputContract(t *testing.T) {
	t.Parallel()
	daemon := startDaemon(t, wire.StandInOptions{})
	var cases atomic.Int32
	componenttest.TestSource(t, componenttest.Source{
		Types: rv.Types(), Server: daemon.Addr(), Restart: func(*testing.T) { daemon.Disconnect() }, AtMostOnce: true,
		Setup: func(_ *testing.T, addr string) (string, func([]int64)) {
			subject := fmt.Sprint("case.", cases.Add(1))
			return fmt.Sprintf(`{type: rv_input, subjects: %s, connection: {type: rv, url: %q}}`, subject, addr),
				func(rows []int64) { daemon.Publish(subject, numbered(rows...)...) }
		},
	})
}
