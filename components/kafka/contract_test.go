package kafka_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/components/kafka"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

// proxied is a broker whose clients take the proxy of the present case.
type proxied struct{ *testserver.Kafka }

func startProxied(t *testing.T) *proxied {
	p := &proxied{testserver.StartKafkaStandIn(t, kgo.SASL(plain.Auth{User: "test", Pass: "test"}.AsMechanism()),
		kfake.EnableSASL(), kfake.Superuser("PLAIN", "test", "test"))}
	p.setPassword(t, "")
	return p
}

func (p *proxied) setPassword(t *testing.T, password string) string {
	if password == "" {
		password = "usual"
	}
	upsert := kadm.UpsertSCRAM{User: "app", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password}
	altered, err := p.Admin.AlterUserSCRAMs(background, nil, []kadm.UpsertSCRAM{upsert})
	must.Succeed(t, err)
	must.Succeed(t, altered.Error())
	return "app"
}

// component returns the settings of one with a new topic.
func (p *proxied) component(t *testing.T, addr, settings string) (component, topic string) {
	p.Advertise(addr)
	topic = newTopic(t, p.Kafka, 1)
	const connection = `{type: kafka, url: %q, sasl: scram-sha-256, username: app, password: usual}`
	return fmt.Sprintf("{%s, topic: %s, connection: "+connection+"}", settings, topic, addr), topic
}

func TestTheInputKeepsTheContract(t *testing.T) {
	t.Parallel()
	p := startProxied(t)
	componenttest.TestSource(t, componenttest.Source{
		Types: kafka.Types(), Server: p.Addr, SetPassword: p.setPassword,
		Setup: func(t *testing.T, addr string) (string, func([]int64)) {
			component, topic := p.component(t, addr, "type: kafka_input, session_timeout: 3s, group: "+newName())
			return component, func(rows []int64) { p.Send(t, topic, 0, componenttest.Bodies(rows)) }
		},
		Purge: func(t *testing.T, component map[string]any) { p.Purge(t, component["topic"].(string)) },
		Recreate: func(t *testing.T, component map[string]any) {
			p.DeleteTopic(t, component["topic"].(string))
			p.CreateTopic(t, component["topic"].(string), 1)
		},
	})
}

func TestTheOutputKeepsTheContract(t *testing.T) {
	t.Parallel()
	p := startProxied(t)
	componenttest.TestSink(t, componenttest.Sink{
		Types: kafka.Types(), Server: p.Addr, SetPassword: p.setPassword,
		Setup: func(t *testing.T, addr string) (string, func() []int64) {
			component, topic := p.component(t, addr, "type: kafka_output, compression: none")
			return component, func() []int64 { return componenttest.Numbers(t, p.Values(t, topic)) }
		},
		Remove: func(t *testing.T, component map[string]any) { p.DeleteTopic(t, component["topic"].(string)) },
	})
}
