package kafka

import (
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// fetchMemory is about the most that the records of one answer should take once they are inflated.
	fetchMemory = 16 << 20
	// firstFetchBytes is asked for until some records have shown how far they inflate.
	firstFetchBytes = 32 << 10
	// recordMemory is what the client needs for a record beside its bytes.
	recordMemory = 160
	// maxBatchBytes bounds one batch of a producer, which a broker sends whole however little is asked for.
	maxBatchBytes = 256 << 20
)

// fetchSizer asks brokers for less where records inflate far. Kafka's limits count compressed
// bytes, and a megabyte of records that are much alike can take a gigabyte.
type fetchSizer struct {
	mu     sync.Mutex
	client *kgo.Client
	// These are sums over the batches, in which the older ones count less.
	compressed, inflated int64
}

func (f *fetchSizer) govern(client *kgo.Client) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.client = client
	client.UpdateFetchMaxBytes(firstFetchBytes, fetchBytes) // a new client lowers the second to the first
}

// OnFetchBatchRead implements [kgo.HookFetchBatchRead].
func (f *fetchSizer) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.inflated > fetchMemory {
		f.compressed, f.inflated = f.compressed/2, f.inflated/2
	}
	f.compressed += int64(batch.CompressedBytes)
	f.inflated += int64(batch.UncompressedBytes + batch.NumRecords*recordMemory)
	// The marker of a transaction, or another small batch, says little about those that follow.
	if f.client != nil && f.inflated >= firstFetchBytes {
		size := fetchMemory * f.compressed / f.inflated
		f.client.UpdateFetchMaxBytes(int32(min(max(size, 1<<10), fetchBytes)), fetchBytes)
	}
}
