package api_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/api"
	"github.com/hongbao-ledger/hongbao/app/inflight"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/ratelimit"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// newLargeSpec returns about 130 KB of recipients.
func newLargeSpec() M {
	recipients := make([]string, 1000)
	for i := range recipients {
		recipients[i] = fmt.Sprintf("%0128d", i)
	}
	return M{"sender_id": "alice", "kind": "equal", "amount": 1, "count": 1, "recipients": recipients, "group_id": "family"}
}

// sendHeaders starts a request on a new connection with a small receive buffer, and reads nothing.
func sendHeaders(t *testing.T, c testnode.Client, request string, contentLength int) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(c.BaseURL, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.(*net.TCPConn).SetReadBuffer(16<<10))
	_, err = fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n", request, c.Key, contentLength)
	require.NoError(t, err)
	return conn
}

func readStatus(t *testing.T, conn net.Conn) int {
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = errors.Join(conn.Close(), response.Body.Close()) }) // conn first, so that Close does not drain the body
	return response.StatusCode
}

func TestMemoryLimits(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	cluster.AcceptTokens()
	cluster.Config.RateLimits.UserBytes = ratelimit.Limit{Rate: 5, Burst: 300_000}
	n := cluster.StartNode(testnode.WithRoles(server.API), func(c *server.Config) { c.ReadTimeout, c.WriteTimeout = time.Hour, time.Hour })
	alice := n.WithCredential(testnode.NewToken("alice", "family"))
	var sentIDs []string // newest first
	for i := range 12 {
		spec := newLargeSpec()
		if i%4 == 3 {
			delete(spec, "recipients")
		}
		sentIDs = append([]string{n.SendPacket("alice", "equal", 1, 1, spec)}, sentIDs...)
	}
	small := n.SendPacket("bob", "equal", 100, 100, M{"public": true})
	waitForInflightBytes := func(expected float64) {
		testenv.WaitUntil(t, fmt.Sprint(expected, " bytes in flight"), func() bool { return n.SumMetric("hongbao_inflight_bytes") == expected })
	}

	t.Run("a page of packets ends at its byte limit", func(t *testing.T) {
		for _, path := range []string{"/v1/accounts/alice/sent", "/v1/groups/family/packets"} {
			first := n.RequireStatus(200, alice.Get(path+"?limit=1000"))
			require.Less(t, len(first.Body), 1<<20+140_000)
			second := n.RequireStatus(200, alice.Get(path+"?limit=1000&cursor="+first.GetString("next_cursor")))
			require.Empty(t, second.GetString("next_cursor"))
			var ids []string
			for _, packet := range append(first.GetList("items"), second.GetList("items")...) {
				ids = append(ids, packet.GetString("id"))
			}
			require.Equal(t, sentIDs, ids)
		}
	})

	t.Run("Postgres returns no packet spec past the limit", func(t *testing.T) {
		shard, streams := domain.PacketID(sentIDs[0]).Shard(), make([]string, len(sentIDs))
		for i, id := range sentIDs {
			streams[i] = eventstore.FormatPacketStream(domain.PacketID(id))
		}
		load, err := cluster.Store.GetShardDatabase(shard).LoadPacketPage(t.Context(), []int{shard}, streams, 200_000)
		require.NoError(t, err)
		require.ElementsMatch(t, streams[:3], slices.Collect(maps.Keys(load.FirstByStream)))
	})

	t.Run("a user who does not read is limited alone", func(t *testing.T) {
		for _, expected := range []int{200, 200, 200, 429} {
			require.Equal(t, expected, readStatus(t, sendHeaders(t, alice, "GET /v1/accounts/alice/sent?limit=1000", 0)))
		}
		require.LessOrEqual(t, n.SumMetric("hongbao_inflight_bytes"), float64(inflight.MaxUserBytes))
		n.RequireStatus(201, alice.ClaimShare(small, "alice"))
		n.RequireStatus(200, n.Get("/v1/accounts/alice/sent"))
	})
	waitForInflightBytes(0)

	t.Run("stalled bodies starve no small request", func(t *testing.T) {
		for range 36 {
			sendHeaders(t, n.Client, "POST /v1/claims/batch", 1<<20)
		}
		waitForInflightBytes(36 << 20)
		require.Equal(t, 503, readStatus(t, sendHeaders(t, n.Client, "POST /v1/claims/batch", 100_000)), "rejected before the body is sent")

		complete := sendHeaders(t, n.Client, "POST /v1/claims/batch", 1<<20)
		_, err := complete.Write(make([]byte, 1<<20))
		require.NoError(t, err)
		require.Equal(t, 503, readStatus(t, complete), "a client that writes before it reads gets the response")

		chunked, err := http.NewRequestWithContext(t.Context(), "POST", n.BaseURL+"/v1/claims/batch", io.MultiReader(strings.NewReader(strings.Repeat(" ", 20_000))))
		require.NoError(t, err)
		chunked.Header.Set("Authorization", "Bearer "+n.Key)
		response, err := testnode.HTTPClient.Do(chunked)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, 503, response.StatusCode)

		n.RequireStatus(201, n.ClaimShare(small, "carol"))
		n.RequireStatus(200, n.Get("/v1/packets/"+small+"/claims"))
	})
	waitForInflightBytes(0)

	t.Run("an oversized array or object is rejected before the rest is parsed", func(t *testing.T) { checkOversizedCollections(t, n) })

	t.Run("an end user's sends are limited by size", func(t *testing.T) { checkSendSizeLimit(t, n, alice) })
}

func checkOversizedCollections(t *testing.T, n *testnode.Node) {
	var metadata strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&metadata, `"%d":"",`, i)
	}
	for field, request := range map[string][2]string{
		"claims":     {"/v1/claims/batch", `{"claims":[` + strings.Repeat("{},", 300_000)},
		"recipients": {"/v1/packets", `{"recipients":[` + strings.Repeat(`"",`, 300_000)},
		"metadata":   {"/v1/packets", `{"metadata":{` + metadata.String()},
	} {
		rejection := n.RequireProblem(400, "invalid_request", n.Post(request[0], request[1]+"malformed"))
		require.Equal(t, field+" has more than 1000 entries", rejection.GetString("detail"))
	}
	item := M{"packet_id": "RP_1", "user_id": "a,b,c,d,e", "passphrase": "", "group_id": ""}
	require.Len(t, n.RequireStatus(200, n.Post("/v1/claims/batch", M{"claims": slices.Repeat([]M{item}, 1000)})).GetList("results"), 1000)
}

func checkSendSizeLimit(t *testing.T, n *testnode.Node, alice testnode.Client) {
	n.DepositFunds("alice", 100)
	// Twice the burst passes only if Redis times out and the local bucket decides too.
	var response *testnode.Response
	for range 5 {
		response = alice.Post("/v1/packets", newLargeSpec(), testnode.NewIdempotencyHeader()...)
	}
	require.Contains(t, n.RequireProblem(429, "rate_limited", response).GetString("detail"), "bytes")
	n.RequireStatus(201, alice.Post("/v1/packets", M{"sender_id": "alice", "kind": "equal", "amount": 1, "count": 1}, testnode.NewIdempotencyHeader()...))
	n.RequireStatus(201, n.Post("/v1/packets", newLargeSpec(), testnode.NewIdempotencyHeader()...))
}

func TestHTTPServer_BoundsKernelSendQueue(t *testing.T) {
	t.Parallel()
	acceptedBytes := make(chan int, 1)
	server := httptest.NewUnstartedServer(nil)
	server.Config = api.NewHTTPServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Second))
		byteCount, _ := w.Write(make([]byte, 16<<20)) // blocks until the deadline
		acceptedBytes <- byteCount
	}), slog.New(slog.DiscardHandler))
	server.Start()
	defer server.Close()

	sendHeaders(t, testnode.Client{BaseURL: server.URL}, "GET /", 0)
	require.Less(t, <-acceptedBytes, 400<<10)
}
