package kafkaio

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/testenv"
)

// slowController tells of each request, and answers it once it is released. It refuses the topic "bad".
type slowController struct {
	requests chan []string
	release  chan struct{}
}

func (s slowController) Request(_ context.Context, request kmsg.Request) (kmsg.Response, error) {
	var names []string
	response := kmsg.NewPtrCreateTopicsResponse()
	for _, topic := range request.(*kmsg.CreateTopicsRequest).Topics {
		answer := kmsg.CreateTopicsResponseTopic{Topic: topic.Topic}
		if topic.Topic == "bad" {
			answer.ErrorCode = kerr.PolicyViolation.Code
		}
		names, response.Topics = append(names, topic.Topic), append(response.Topics, answer)
	}
	s.requests <- names
	<-s.release
	return response, nil
}

func TestTopicsThatAreWantedDuringARequestShareTheNext(t *testing.T) {
	var (
		c          creations
		callers    sync.WaitGroup
		controller = slowController{make(chan []string, 3), make(chan struct{})}
	)
	want := func(name string) {
		callers.Go(func() {
			answer, err := c.request(t.Context(), controller, kmsg.CreateTopicsRequestTopic{Topic: name}, false)
			assert.NoError(t, err)
			assert.Equal(t, name == "bad", answer.ErrorCode != 0, name)
		})
	}
	want("first")
	require.Equal(t, []string{"first"}, <-controller.requests)
	for _, name := range []string{"a", "bad", "b"} {
		want(name)
	}
	testenv.Eventually(t, time.Minute, "three topics to wait", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.open != nil && len(c.open.request.Topics) == 3
	})
	close(controller.release)
	callers.Wait()
	require.ElementsMatch(t, []string{"a", "bad", "b"}, <-controller.requests)
}

func TestWhatKafkaCannotTakeInOneRequestIsKeptApart(t *testing.T) {
	var c creations
	a, b := kmsg.CreateTopicsRequestTopic{Topic: "a"}, kmsg.CreateTopicsRequestTopic{Topic: "b"}
	require.NotSame(t, c.join(a, false), c.join(a, false))
	require.NotSame(t, c.join(b, false), c.join(a, true))
}
