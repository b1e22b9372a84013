package eventstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestStepFilter(t *testing.T) {
	t.Parallel()
	const month = 30 * 24 * time.Hour
	var filter stepFilter
	for _, step := range []struct {
		name                              string
		monotonic, offset, expectedOffset time.Duration
	}{
		{"a small correction applies immediately", time.Second, 2 * time.Second, 2 * time.Second},
		{"a jump is ignored", 2 * time.Second, month, 2 * time.Second},
		{"also three seconds later", 5 * time.Second, month, 2 * time.Second},
		{"the clock returns", 6 * time.Second, 2 * time.Second, 2 * time.Second},
		{"a later jump starts its own period", 40 * time.Second, time.Hour, 2 * time.Second},
		{"just before the period ends", 69 * time.Second, time.Hour, 2 * time.Second},
		{"a lasting jump counts", 70 * time.Second, time.Hour, time.Hour},
	} {
		require.Equal(t, step.monotonic+step.expectedOffset, filter.filter(step.monotonic+step.offset, step.monotonic), step.name)
	}
}
