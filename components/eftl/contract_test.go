package eftl_test

import (
	"fmt"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/components/eftl"
	"github.com/jobrun/jobrun/internal/must"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

func (s server) addr() string {
	address, err := url.Parse(s.URL())
	must.Succeed(s.t, err)
	return address.Host
}

func (s server) restart(*testing.T) { s.Restart(1012) }

func (s server) setPassword(_ *testing.T, password string) string {
	s.SetLogin("app", password)
	return "app"
}

func TestOutputContract(t *testing.T) {
	t.Parallel()
	var current atomic.Pointer[tap]
	s := startServer(t, wire.StandInOptions{OnPublish: func(body []byte) int { return current.Load().onPublish(body) }})
	componenttest.TestSink(t, componenttest.Sink{
		Types: eftl.Types(), Server: s.addr(), Restart: s.restart, SetPassword: s.setPassword,
		Exempt: map[componenttest.Question]string{componenttest.Removed: "a channel is the server's address, and ends with its connections"},
		Setup: func(t *testing.T, addr string) (string, func() []int64) {
			sent := new(tap)
			current.Store(sent)
			return fmt.Sprintf(`{type: eftl_output, connection: {type: eftl, url: "ws://%s/channel", client_id: me}}`, addr),
				func() []int64 { return componenttest.Numbers(t, sent.got()) }
		},
	})
}

func TestInputContract(t *testing.T) {
	for name, settings := range map[string]string{
		"durable":    "type: eftl_input, durable: %s",
		"shared ftl": "type: ftl_input, durable: %s, durable_type: shared, flow_limit: 70",
		"plain":      "type: eftl_input, matcher: {%s: true}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, wire.StandInOptions{Variants: wire.Variants{PendingCap: 100}})
			var cases atomic.Int32
			componenttest.TestSource(t, componenttest.Source{
				Types: eftl.Types(), Server: s.addr(), Restart: s.restart, AtMostOnce: name == "plain", SetPassword: s.setPassword,
				Exempt: map[componenttest.Question]string{
					componenttest.Purged:    "store ids skip the messages of other durables, so a gap shows nothing",
					componenttest.Recreated: "the server keeps the position, and the input has none that could be wrong",
				},
				Setup: func(_ *testing.T, addr string) (string, func([]int64)) {
					id := fmt.Sprint("case", cases.Add(1))
					return fmt.Sprintf(`{`+settings+`, connection: {type: eftl, url: "ws://%s/channel", client_id: %[1]s}}`, id, addr),
						func(rows []int64) {
							for _, n := range rows {
								s.publish(fmt.Sprintf(`{"n":%d,%q:1}`, n, id))
							}
						}
				},
			})
		})
	}
}
