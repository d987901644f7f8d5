package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// producerBytes bounds the records that a producer holds until the broker has confirmed them.
const producerBytes = 8 << 20

var codecs = map[string]func() kgo.CompressionCodec{
	"none": kgo.NoCompression, "gzip": kgo.GzipCompression, "snappy": kgo.SnappyCompression,
	"lz4": kgo.Lz4Compression, "zstd": kgo.ZstdCompression,
}

// clientName is a name for the broker's lists of transactions, members and groups.
func clientName(job, component, token string) string {
	plain := func(name string) string {
		name = strings.Join(strings.FieldsFunc(name, notInTopic), "_")
		return name[:min(len(name), 100)]
	}
	return "jobrun-" + plain(job) + "-" + plain(component) + "-" + token
}

// producer writes records in order, for one goroutine at a time. After a fault its client is dropped, and the next use makes
// another. With a transactional id, that ends whatever transaction the id had open, and fences any other client that has it.
type producer struct {
	connection *Connection
	id         string
	outputs    []*Output

	client        *producerClient // nil until it is ready
	inTransaction bool
	// leftOpen says that a dropped client's transaction may still hold readers up.
	leftOpen bool
}

// producerClient is a client with the first fault that any of its records has had.
type producerClient struct {
	*kgo.Client
	fault   atomic.Pointer[error]
	closing sync.Once
}

// Close may be called beside any other use.
func (c *producerClient) Close() { c.closing.Do(c.Client.Close) }

func (c *producerClient) answered(r *kgo.Record, err error) {
	if err != nil && c.fault.Load() == nil {
		c.fault.Store(new(fmt.Errorf("writing to topic %s: %w", r.Topic, err)))
	}
}

func newProducer(connection *Connection, id string, outputs ...*Output) *producer {
	return &producer{connection: connection, id: id, outputs: outputs}
}

// transacts is false on the embedded broker. After a crash, that confuses an open transaction with the later ones of its id.
func (p *producer) transacts() bool { return p.id != "" && !p.connection.Embedded() }

func (p *producer) options() []kgo.Opt {
	compression := ""
	for _, o := range p.outputs {
		compression = cmp.Or(compression, o.Compression)
	}
	options := []kgo.Opt{
		kgo.ProducerBatchCompression(codecs[cmp.Or(compression, "snappy")]()), kgo.ProducerBatchMaxBytesFn(p.batchLimit),
		kgo.StopProducerOnDataLossDetected(),
	}
	if !p.transacts() {
		return options
	}
	return append(options, kgo.TransactionalID(p.id), kgo.ConcurrentTransactionsBackoff(2*time.Millisecond),
		kgo.TransactionTimeout(max(p.connection.ResponseTimeout, 10*time.Second)))
}

func (p *producer) batchLimit(topic string) int32 {
	for _, o := range p.outputs {
		if limit := o.topics.limit(topic); limit > 0 {
			return int32(max(limit, 512))
		}
	}
	return defaultMaxBytes
}

func (p *producer) ready(ctx context.Context) error {
	if p.client != nil {
		return nil
	}
	client, err := p.connection.newClient(p.options()...)
	if err != nil {
		return final{err}
	}
	if _, _, err := client.ProducerID(ctx); err != nil {
		client.Close()
		return fmt.Errorf("starting a producer: %w", err)
	}
	p.client, p.leftOpen = &producerClient{Client: client}, false
	return nil
}

// attempt uses the producer within the response timeout, and drops it after a fault.
func (p *producer) attempt(ctx context.Context, use func(context.Context) error) error {
	err := p.connection.ask(ctx, func(ctx context.Context) error {
		if err := p.ready(ctx); err != nil {
			return err
		}
		// Records that were sent wait for their answer, whatever their context says.
		stop := context.AfterFunc(ctx, p.client.Close)
		err := use(ctx)
		if !stop() {
			return cmp.Or(err, ctx.Err())
		}
		return err
	})
	if err != nil {
		p.drop()
		for _, o := range p.outputs {
			o.topics.forget() // one may have been deleted, or have other limits
		}
	}
	return err
}

func (p *producer) drop() {
	if p.client != nil {
		p.client.Close()
	}
	p.client, p.inTransaction, p.leftOpen = nil, false, p.leftOpen || p.inTransaction
}

// produce does not wait for the answers. It begins a transaction if the producer transacts, and none is open.
func (p *producer) produce(ctx context.Context, records []kgo.Record) error {
	if p.transacts() && !p.inTransaction {
		if err := p.client.BeginTransaction(); err != nil {
			return err
		}
		p.inTransaction = true
	}
	if p.client.BufferedProduceBytes() > producerBytes {
		if err := p.flush(ctx); err != nil {
			return err
		}
	}
	answered, now := p.client.answered, time.Now()
	for i := range records {
		if records[i].Timestamp.IsZero() {
			records[i].Timestamp = now
		}
		p.client.Produce(context.Background(), &records[i], answered)
	}
	return nil
}

// flush returns once all records are confirmed.
func (p *producer) flush(ctx context.Context) error {
	err := p.client.Flush(ctx)
	if fault := p.client.fault.Load(); fault != nil {
		return *fault
	}
	return err
}

// commit adds offsets to the transaction, and commits it. It comes after flush.
func (p *producer) commit(ctx context.Context, group string, as generation, offsets []kadm.Offset) error {
	if !p.transacts() {
		return kadm.NewClient(p.client.Client).CommitAllOffsets(ctx, group, kadm.OffsetsList(offsets).Offsets())
	}
	if err := p.addOffsets(ctx, group, as, offsets); err != nil {
		return fmt.Errorf("adding the offsets of group %s to a transaction: %w", group, err)
	}
	if err := p.client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return fmt.Errorf("committing a transaction: %w", err)
	}
	p.inTransaction = false
	return nil
}

func (p *producer) addOffsets(ctx context.Context, group string, as generation, offsets []kadm.Offset) error {
	if len(offsets) == 0 {
		return errors.New("there are none, so its rows would come again")
	}
	id, epoch, err := p.client.ProducerID(ctx)
	if err != nil {
		return err
	}
	add := &kmsg.AddOffsetsToTxnRequest{TransactionalID: p.id, ProducerID: id, ProducerEpoch: epoch, Group: group}
	added, err := add.RequestWith(ctx, p.client)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(added.ErrorCode); err != nil {
		return err
	}
	request := &kmsg.TxnOffsetCommitRequest{
		TransactionalID: p.id, ProducerID: id, ProducerEpoch: epoch,
		Group: group, Generation: as.number, MemberID: as.member, InstanceID: as.instance,
	}
	for topic, ofTopic := range byTopic(offsets) {
		entry := kmsg.TxnOffsetCommitRequestTopic{Topic: topic}
		for _, o := range ofTopic {
			entry.Partitions = append(entry.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{
				Partition: o.Partition, Offset: o.At, LeaderEpoch: o.LeaderEpoch, Metadata: &o.Metadata,
			})
		}
		request.Topics = append(request.Topics, entry)
	}
	response, err := request.RequestWith(ctx, p.client)
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
				return err
			}
		}
	}
	return nil
}

// close aborts an open transaction if it can. Otherwise that holds readers up until the next run, or until it times out.
func (p *producer) close(ctx context.Context) {
	p.drop()
	if p.leftOpen {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		_ = p.ready(ctx)
		p.drop()
	}
}
