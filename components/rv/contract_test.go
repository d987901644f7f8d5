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

const noPassword = "only secure daemons have passwords, and they are not supported"

func TestOutputContract(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	published := map[string][]int64{}
	daemon := startDaemon(t, wire.StandInOptions{OnPublish: func(subject string, message []byte) bool {
		mu.Lock()
		defer mu.Unlock()
		// The first field is n, and its value is the end of a message that has only that.
		end := len(numbered(0)[0])
		published[subject] = append(published[subject], int64(binary.BigEndian.Uint64(message[end-8:end])))
		return true
	}})
	var cases atomic.Int32
	componenttest.TestSink(t, componenttest.Sink{
		Types: rv.Types(), Server: daemon.Addr(), Restart: func(*testing.T) { daemon.Disconnect() },
		Exempt: map[componenttest.Question]string{
			componenttest.PasswordRotated: noPassword,
			componenttest.Removed:         "a subject is only a name, which nothing creates or removes",
		},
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
		Exempt: map[componenttest.Question]string{componenttest.PasswordRotated: noPassword},
		Setup: func(_ *testing.T, addr string) (string, func([]int64)) {
			subject := fmt.Sprint("case.", cases.Add(1))
			return fmt.Sprintf(`{type: rv_input, subjects: %s, connection: {type: rv, url: %q}}`, subject, addr),
				func(rows []int64) { daemon.Publish(subject, numbered(rows...)...) }
		},
	})
}
