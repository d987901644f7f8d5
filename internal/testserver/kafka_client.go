package testserver

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/jobrun/jobrun/internal/must"
)

// Kafka is a cluster, real or not, with a way to fill and read its topics.
type Kafka struct {
	// Addr is a broker, as host:port.
	Addr  string
	Admin *kadm.Client
	// StandIn is nil for Apache Kafka.
	StandIn *kfake.Cluster

	options  []kgo.Opt
	listener *advertiser
}

// advertiser is a listener that may give another address than its own.
type advertiser struct {
	net.Listener
	addr atomic.Pointer[net.TCPAddr]
}

func (a *advertiser) Addr() net.Addr {
	if addr := a.addr.Load(); addr != nil {
		return addr
	}
	return a.Listener.Addr()
}

// Advertise has the stand-in tell its clients another address, such as that of a proxy, which all their connections then take.
func (k *Kafka) Advertise(addr string) {
	k.listener.addr.Store(must.Get(net.ResolveTCPAddr("tcp", addr)))
}

// StartKafkaStandIn starts franz-go's kfake with one broker. The test's own clients get the login, and always dial that broker.
func StartKafkaStandIn(t testing.TB, login kgo.Opt, options ...kfake.Opt) *Kafka {
	t.Helper()
	listener := new(advertiser)
	listen := kfake.ListenFn(func(network, address string) (_ net.Listener, err error) {
		listener.Listener, err = net.Listen(network, address)
		return listener, err
	})
	options = append(options, listen, kfake.NumBrokers(1), kfake.GroupMinSessionTimeout(100*time.Millisecond))
	cluster, err := kfake.NewCluster(options...)
	must.Succeed(t, err)
	t.Cleanup(cluster.Close)
	addr := cluster.ListenAddrs()[0]
	direct := []kgo.Opt{kgo.Dialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, addr)
	})}
	if login != nil {
		direct = append(direct, login)
	}
	k := connectKafka(t, addr, direct...)
	k.StandIn, k.listener = cluster, listener
	return k
}

func connectKafka(t testing.TB, addr string, options ...kgo.Opt) *Kafka {
	k := &Kafka{Addr: addr, options: append(options, kgo.SeedBrokers(addr), kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
		kgo.RequestRetries(1000), kgo.RetryTimeout(must.Patience))}
	k.Admin = kadm.NewClient(k.Client(t))
	return k
}

// Client returns a client that is closed when the test ends.
func (k *Kafka) Client(t testing.TB, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(slices.Concat(k.options, options)...)
	must.Succeed(t, err)
	t.Cleanup(client.Close)
	return client
}

// CreateTopic makes a topic with one replica. The configuration is keys and values in turn.
func (k *Kafka) CreateTopic(t testing.TB, topic string, partitions int32, config ...string) {
	t.Helper()
	settings := map[string]*string{}
	for pair := range slices.Chunk(config, 2) {
		settings[pair[0]] = &pair[1]
	}
	_, err := k.Admin.CreateTopic(t.Context(), partitions, 1, settings, topic)
	must.Succeed(t, err)
	k.AwaitPartitions(t, topic, int(partitions))
}

// AwaitPartitions waits until a topic has so many partitions, and their leaders answer.
func (k *Kafka) AwaitPartitions(t testing.TB, topic string, partitions int) {
	t.Helper()
	must.Await(t, "the leaders of "+topic, func() bool {
		ends, err := k.Admin.ListEndOffsets(t.Context(), topic)
		return err == nil && ends.Error() == nil && len(ends[topic]) == partitions
	})
}

// DeleteTopic returns once the topic is gone.
func (k *Kafka) DeleteTopic(t testing.TB, topic string) {
	t.Helper()
	_, err := k.Admin.DeleteTopic(t.Context(), topic)
	must.Succeed(t, err)
	must.Await(t, "the end of "+topic, func() bool {
		metadata, err := k.Admin.Metadata(t.Context(), topic)
		return err == nil && errors.Is(metadata.Topics[topic].Err, kerr.UnknownTopicOrPartition)
	})
}

// Purge deletes the records of a topic.
func (k *Kafka) Purge(t testing.TB, topic string) {
	t.Helper()
	ends, err := k.Admin.ListEndOffsets(t.Context(), topic)
	must.Succeed(t, err)
	deleted, err := k.Admin.DeleteRecords(t.Context(), ends.Offsets())
	must.Succeed(t, errors.Join(err, deleted.Error()))
}

// Committed returns the sum of a group's offsets, or zero if its coordinator does not answer.
func (k *Kafka) Committed(t testing.TB, group string) (sum int64) {
	client := k.Client(t) // a former one may remember a coordinator that has died
	defer client.Close()
	offsets, _ := kadm.NewClient(client).FetchOffsets(t.Context(), group)
	offsets.Each(func(o kadm.OffsetResponse) { sum += max(o.At, 0) })
	return sum
}

// Produce stores records in the partitions that they name.
func (k *Kafka) Produce(t testing.TB, records ...*kgo.Record) {
	t.Helper()
	client := k.Client(t, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1))
	defer client.Close()
	must.Succeed(t, client.ProduceSync(t.Context(), records...).FirstErr())
}

// Send stores values in one partition.
func (k *Kafka) Send(t testing.TB, topic string, partition int32, values []string) {
	t.Helper()
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)}
	}
	k.Produce(t, records...)
}

// Records returns the committed records of a topic, by partition and offset. It waits for the transactions that are open.
func (k *Kafka) Records(t testing.TB, topic string) (records []*kgo.Record) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), must.Patience)
	defer cancel()
	var starts, ends kadm.ListedOffsets
	must.Await(t, "the offsets of "+topic, func() bool {
		var startErr, endErr error
		starts, startErr = k.Admin.ListStartOffsets(ctx, topic)
		ends, endErr = k.Admin.ListEndOffsets(ctx, topic)
		return errors.Join(startErr, endErr, starts.Error(), ends.Error()) == nil
	})
	unread := map[int32]int64{}
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > starts[topic][end.Partition].Offset {
			unread[end.Partition] = end.Offset
		}
	})
	client := k.Client(t, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.FetchMaxWait(50*time.Millisecond))
	defer client.Close()
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		must.Succeed(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if r.Offset < unread[r.Partition] && !r.Attrs.IsControl() {
				records = append(records, r)
			}
			if r.Offset+1 >= unread[r.Partition] {
				delete(unread, r.Partition)
			}
		}
	}
	slices.SortStableFunc(records, func(a, b *kgo.Record) int { return int(a.Partition - b.Partition) })
	return records
}

// Values returns those of [Kafka.Records].
func (k *Kafka) Values(t testing.TB, topic string) (values []string) {
	t.Helper()
	for _, r := range k.Records(t, topic) {
		values = append(values, string(r.Value))
	}
	return values
}
