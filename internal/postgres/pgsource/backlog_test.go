package pgsource

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
)

func TestWhichBacklogsAreReadInBulk(t *testing.T) {
	const (
		mb = 1 << 20
		at = unbottle.LSN(100 << 30)
	)
	// backlog is what lies on either side of a second's sample, which ends at at.
	type backlog struct {
		messages, messageBytes, sampleWAL    int64
		ahead, unconfirmed, retained, tempMB int64
	}
	for name, c := range map[string]struct {
		differs func(*backlog)
		want    *bulkRead
	}{
		"small changes":                {func(*backlog) {}, &bulkRead{at + 100*mb, 2_000_000}},
		"more than one read can take":  {func(b *backlog) { b.ahead = 50 << 30 }, &bulkRead{at + mostSpan, 2_000_000}},
		"little room for the file":     {func(b *backlog) { b.tempMB = 200 }, &bulkRead{at + 100*mb, 100 * mb / 128}},
		"a long transaction behind it": {func(b *backlog) { b.retained = 200 * mb }, &bulkRead{at + 100*mb, 2_000_000}},
		"a longer one":                 {differs: func(b *backlog) { b.retained = 201 * mb }},
		"hardly any room for the file": {differs: func(b *backlog) { b.tempMB = 10 }},
		"no room for it":               {differs: func(b *backlog) { b.tempMB = 0 }},
		"nearly caught up":             {differs: func(b *backlog) { b.ahead = 23 * mb }},
		"large rows, or a slow Kafka":  {differs: func(b *backlog) { b.messages = 19_000 }},
		"much that would come again":   {differs: func(b *backlog) { b.unconfirmed = 51 * mb }},
		"nothing published":            {differs: func(b *backlog) { b.messages = 0 }},
	} {
		t.Run(name, func(t *testing.T) {
			b := backlog{messages: 100_000, messageBytes: 96, sampleWAL: 10 * mb, ahead: 100 * mb, unconfirmed: mb, retained: 10 * mb, tempMB: 1024}
			c.differs(&b)
			now, rule := time.Now(), defaultThresholds
			rule.tempBytes = b.tempMB * mb
			sample := stretch{began: now.Add(-time.Second), from: at - unbottle.LSN(b.sampleWAL), to: at, messages: b.messages, bytes: b.messages * b.messageBytes}
			slot := &Slot{Confirmed: at - unbottle.LSN(b.unconfirmed), LagBytes: b.unconfirmed + b.ahead, RetainedBytes: b.retained + b.ahead}

			read, worthIt := rule.plan(sample, now, slot, 0)
			require.Equal(t, c.want != nil, worthIt)
			if worthIt {
				require.Equal(t, *c.want, read)
			}
		})
	}
}

func TestOnlyMendedReleasesAdvanceASlot(t *testing.T) {
	for version, want := range map[int]bool{140017: false, 140018: true, 150012: false, 160009: true, 170004: false, 180000: true, 190000: true} {
		require.Equal(t, want, advancesSafely(version), version)
	}
}
