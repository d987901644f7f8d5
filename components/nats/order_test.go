package nats

import (
	"slices"
	"testing"
)

func TestOnlyWhatThisRunStoredOutOfOrderIsSentAgain(t *testing.T) {
	for _, c := range []struct {
		sequences []uint64
		want      []string
	}{
		{[]uint64{7, 2, 11, 5, 12}, []string{"", "", "", "", ""}},
		{[]uint64{13, 11, 5, 12, 14}, []string{"", "+", "", "+", "+"}},
	} {
		s := &staged{target: &target{lastAtOpen: 10}}
		for _, sequence := range c.sequences {
			s.Messages = append(s.Messages, outgoing{Meta: tracking{sequence: sequence}})
		}
		s.restoreOrder()
		var got []string
		for _, m := range s.Messages {
			got = append(got, m.Meta.id)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("after the sequences %v, the ids are %q, want %q", c.sequences, got, c.want)
		}
	}
}
