package client_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/client"
)

func TestAccountWrites_SendOneKeyPerCall(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(*client.Client) error{
		"Freeze":   func(c *client.Client) error { return c.Freeze(t.Context(), "a", "fraud") },
		"Unfreeze": func(c *client.Client) error { return c.Unfreeze(t.Context(), "a", "cleared") },
		"SaveDestination": func(c *client.Client) error {
			return c.SaveDestination(t.Context(), "a", client.Destination{Account: "1"})
		},
		"RemoveDestination": func(c *client.Client) error { return c.RemoveDestination(t.Context(), "a") },
	} {
		server := startMockServer(t, respondWith(502, ""), respondWith(200, `{"user_id":"a"}`))
		c := newClient(server.url)
		require.NoError(t, write(c), name)
		require.NoError(t, write(c), name)
		var keys []string
		for _, request := range server.listRequests() {
			keys = append(keys, request.Get("Idempotency-Key"))
		}
		require.Len(t, keys, 3, name)
		require.NotEmpty(t, keys[0], name)
		require.Equal(t, keys[0], keys[1], "%s: a retry keeps the key", name)
		require.NotEqual(t, keys[0], keys[2], "%s: a new call has a new key", name)
	}
}

func TestError_ReportsReplayedRejection(t *testing.T) {
	t.Parallel()
	server := startMockServer(t, respondWith(422, `{"code":"insufficient_funds"}`, "Content-Type", "application/problem+json", "Idempotent-Replayed", "true"))
	_, err := newClient(server.url).Withdraw(t.Context(), client.WithdrawRequest{UserID: "a", Amount: 1})
	rejection, ok := errors.AsType[*client.Error](err)
	require.True(t, ok)
	require.True(t, rejection.Replayed)
}
