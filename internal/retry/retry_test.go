package retry_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/retry"
)

var errUnknown = errors.New("unheard of")

// outcome is how a Loop went, on a fake clock.
type outcome struct {
	err             error
	tries, warnings int
	took            time.Duration
}

// loop gives attempt the number of its try, from 1, and a day in all.
func loop(t *testing.T, connects bool, attempt func(try int) error) (o outcome) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
		defer cancel()
		var log strings.Builder
		begun := time.Now()
		o.err = retry.Loop(ctx, slog.New(slog.NewTextHandler(&log, nil)), "work", func(connected func()) error {
			if connects {
				connected()
			}
			o.tries++
			return attempt(o.tries)
		})
		o.took = time.Since(begun)
		o.warnings = strings.Count(log.String(), "work failed; trying again")
	})
	return o
}

func always(err error) func(int) error { return func(int) error { return err } }

func TestAnOutageIsRiddenOutAloud(t *testing.T) {
	o := loop(t, true, func(try int) error {
		if try > 1000 {
			return nil
		}
		return io.EOF
	})
	require.NoError(t, o.err)
	require.Equal(t, 1000, o.warnings)
	require.InDelta(t, 3000, o.took.Seconds(), 300, "about three seconds between tries")
}

func TestAPermanentErrorEndsItAtOnce(t *testing.T) {
	refusal := retry.Permanentf("no")
	require.Equal(t, outcome{err: refusal, tries: 1}, loop(t, true, always(refusal)))
}

func TestAServerThatWasNeverReachedIsGivenUp(t *testing.T) {
	o := loop(t, false, always(io.EOF))
	require.Equal(t, io.EOF, o.err)
	require.Greater(t, o.took, retry.StartupGrace)
	require.Less(t, o.took, 2*retry.StartupGrace)
}

func TestAnUnknownErrorGetsAFewTries(t *testing.T) {
	o := loop(t, true, always(errUnknown))
	require.ErrorIs(t, o.err, errUnknown)
	require.ErrorContains(t, o.err, "gave up after 5 tries")
	require.False(t, retry.Transient(o.err), "an outer loop must not start over")
	require.Equal(t, 5, o.tries)
	require.Equal(t, 4, o.warnings)
	require.Greater(t, o.took, 4*time.Second)
}

func TestNeitherOutagesNorSlowTriesHideAnUnknownError(t *testing.T) {
	o := loop(t, true, func(try int) error {
		time.Sleep(10 * time.Minute)
		return []error{io.EOF, errUnknown}[try%2]
	})
	require.ErrorIs(t, o.err, errUnknown)
	require.Equal(t, 9, o.tries)
}

func TestRareUnknownErrorsDoNotAddUp(t *testing.T) {
	o := loop(t, true, func(int) error {
		time.Sleep(2 * time.Hour)
		return errUnknown
	})
	require.Equal(t, context.DeadlineExceeded, o.err)
}

func TestASuccessStartsTheCountAnew(t *testing.T) {
	var tries retry.Tries
	for range 10 {
		require.Equal(t, errUnknown, tries.Count(errUnknown))
		require.NoError(t, tries.Count(nil))
	}
}
