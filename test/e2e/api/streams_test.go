package api_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

type eventStream struct {
	t      testing.TB
	body   io.Closer
	lines  *bufio.Scanner
	schema string
	lastID string
}

func openStream(c testnode.Client, path, lastID string) (s *eventStream) {
	c.T.Helper()
	var status int
	testenv.RetryWhile(func() bool {
		s, status = tryOpenStream(c, path, lastID)
		return status == http.StatusServiceUnavailable
	})
	require.Equal(c.T, 200, status)
	return s
}

// tryOpenStream returns no stream unless the status is 200.
func tryOpenStream(c testnode.Client, path, lastID string) (*eventStream, int) {
	c.T.Helper()
	request, err := http.NewRequest(http.MethodGet, c.BaseURL+path+"/events", nil)
	require.NoError(c.T, err)
	request.Header.Set("Authorization", "Bearer "+c.Key)
	request.Header.Set("Last-Event-ID", lastID)
	response, err := testnode.HTTPClient.Do(request)
	require.NoError(c.T, err)
	c.T.Cleanup(func() { _ = response.Body.Close() })
	if response.StatusCode != 200 {
		return nil, response.StatusCode
	}
	require.Equal(c.T, "text/event-stream", response.Header.Get("Content-Type"))
	s := &eventStream{t: c.T, body: response.Body, lines: bufio.NewScanner(response.Body), schema: "Activity"}
	if strings.HasPrefix(path, "/v1/packets") {
		s.schema = "PacketUpdate"
	}
	require.Equal(c.T, "ready", s.readMessage().GetString("type"))
	return s, 200
}

// readMessage returns the next message, or nil at a clean end. The schemas allow no field that they do
// not name, so this also checks that no digest or hash is sent.
func (s *eventStream) readMessage() M {
	s.t.Helper()
	var name string
	for s.lines.Scan() {
		switch field, value, _ := strings.Cut(s.lines.Text(), ": "); field {
		case "id":
			s.lastID = value
		case "event":
			name = value
		case "data":
			if name == "ready" {
				return M{"type": name}
			}
			var data map[string]any
			require.NoError(s.t, json.Unmarshal([]byte(value), &data))
			require.NoError(s.t, testnode.LoadOpenAPISpec().Components.Schemas[s.schema].Value.VisitJSON(data))
			require.Equal(s.t, []any{s.lastID, name}, []any{data["id"], data["type"]})
			return data
		}
	}
	require.NoError(s.t, s.lines.Err())
	return nil
}

func (s *eventStream) readRemaining() (messages []M) {
	for m := s.readMessage(); m != nil; m = s.readMessage() {
		messages = append(messages, m)
	}
	return messages
}

// claimInBulk claims for the users numbered from first on.
func claimInBulk(n *testnode.Node, packet string, first, count int) {
	n.T.Helper()
	items := make([]M, count)
	for i := range items {
		items[i] = M{"packet_id": packet, "user_id": fmt.Sprint("user", first+i)}
	}
	n.RequireStatus(200, n.Post("/v1/claims/batch", M{"claims": items}))
}

func TestStreams(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	fullNode := cluster.StartNode()
	redisProxy, redisURL, err := faultproxy.StartURL(cluster.Config.RedisURL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = redisProxy.Close() })
	redisProxy.RefuseConnections()
	apiOnlyNode := cluster.StartNode(testnode.WithRoles(server.API), func(c *server.Config) { c.RedisURL, c.Kafka.Brokers = redisURL, nil })

	t.Run("a packet stream resumes on another node and ends with the packet", func(t *testing.T) {
		id := fullNode.SendPacket("alice", "lucky", 300, 3, M{"passphrase": "open sesame"})
		path := "/v1/packets/" + id
		claim := func(user string) {
			fullNode.RequireStatus(201, fullNode.Post(path+"/claims", M{"user_id": user, "passphrase": "open sesame"}))
		}
		first := openStream(apiOnlyNode.Client, path, "")
		claim("a")
		actual := []M{first.readMessage()}
		require.NoError(t, first.body.Close())
		claim("b")
		second := openStream(fullNode.Client, path, first.lastID)
		claim("c")
		actual = append(actual, second.readRemaining()...)

		var claimers []string
		for _, m := range actual {
			if m.GetString("type") == "share.claimed" {
				claimers = append(claimers, m.GetObject("claim").GetString("user_id"))
			}
		}
		require.Equal(t, []string{"a", "b", "c"}, claimers)
		require.Len(t, actual, 7)
		final := fullNode.WaitForFinalPacket(id)
		require.Equal(t, []string{"packet.finished", final.GetString("luckiest_user_id"), final.GetString("seed")},
			[]string{actual[6].GetString("type"), actual[6].GetString("luckiest_user_id"), actual[6].GetString("seed")})
		require.Equal(t, actual, openStream(apiOnlyNode.Client, path, "0").readRemaining())
		require.Equal(t, actual[6:], openStream(apiOnlyNode.Client, path, "").readRemaining())
		apiOnlyNode.RequireStatus(204, apiOnlyNode.Get(path+"/events?after=0", "Last-Event-ID", second.lastID))
		apiOnlyNode.RequireProblem(400, "invalid_request", apiOnlyNode.Get(path+"/events?after=1000"))
		apiOnlyNode.RequireProblem(400, "invalid_request", apiOnlyNode.Get(path+"/events", "Last-Event-ID", "-1"))
		apiOnlyNode.RequireProblem(404, "not_found", apiOnlyNode.Get("/v1/packets/RP_1/events"))
	})

	t.Run("an account stream starts at the head and omits the operator's reason", func(t *testing.T) {
		fullNode.DepositFunds("bob", 1)
		stream := openStream(apiOnlyNode.Client, "/v1/accounts/bob", "")
		fullNode.DepositFunds("bob", 10)
		fullNode.RequireStatus(201, fullNode.ClaimShare(fullNode.SendPacket("alice", "equal", 5, 1), "bob"))
		for _, expected := range []string{"account.deposited 10 11", "payout.notified 5 16"} {
			m := stream.readMessage()
			require.Equal(t, expected, fmt.Sprint(m["type"], " ", m["amount"], m["available"]))
		}
		fullNode.PostAdminAction("/v1/accounts/bob/freeze")
		frozen := stream.readMessage()
		require.Equal(t, "account.frozen", frozen.GetString("type"))
		require.NotContains(t, frozen, "reason")
	})
}

func TestStreams_ShareReadsAndAreBounded(t *testing.T) {
	t.Parallel()
	const subscriberCount, read = 10, "hongbao_stream_events_read_total"
	n := testnode.New(t).StartNode(testnode.WithRoles(server.API), func(c *server.Config) {
		c.MaxStreams, c.StreamHeartbeat = subscriberCount+1, 30*time.Second
	})
	id := n.SendPacket("alice", "equal", 1000, 1000)
	path := "/v1/packets/" + id
	idle := openStream(n.Client, "/v1/accounts/idle", "")
	claimInBulk(n, id, 0, 600) // more than one read returns
	require.Zero(t, n.SumMetric(read))

	var streams []*eventStream
	requireDraws := func(s *eventStream, from, through int) {
		for draw := from; draw <= through; draw++ {
			require.EqualValues(t, draw, s.readMessage().GetObject("claim")["draw"])
		}
	}
	for i := range subscriberCount {
		streams = append(streams, openStream(n.Client, path, strconv.Itoa(1+66*i))) // the packet itself is event 1
	}
	for i, s := range streams {
		requireDraws(s, 66*i+1, 600)
	}
	// A subscriber whose last write has not yet returned misses a read, and gets one of its own.
	for claimed, shared := 600, false; !shared; claimed += 20 {
		require.Less(t, claimed, 700, "the subscribers never share one read")
		before := n.SumMetric(read)
		claimInBulk(n, id, claimed, 20)
		for _, s := range streams {
			requireDraws(s, claimed+1, claimed+20)
		}
		shared = n.SumMetric(read)-before == 20
	}

	require.Contains(t, n.RequireProblem(503, "overloaded", n.Get(path+"/events")).GetString("detail"), "11 event streams")
	require.NoError(t, streams[0].body.Close())
	testenv.WaitUntil(t, "the stream to close", func() bool { return n.SumMetric("hongbao_streams_open") == subscriberCount })

	// A stream that delayed the shutdown would be reset, and would not end cleanly.
	require.NoError(t, n.Close())
	require.Empty(t, idle.readRemaining())
}

func TestStream_EndsOnExpiredTokenOrStalledClient(t *testing.T) {
	t.Parallel()
	const timeout, heartbeatInterval = 5 * time.Second, 100 * time.Millisecond
	cluster := testnode.New(t)
	endUsers, signToken := withEndUsers(t)
	writer := cluster.StartNode(testnode.WithRoles(server.API))
	n := cluster.StartNode(testnode.WithRoles(server.API), endUsers, func(c *server.Config) {
		c.ReadTimeout, c.WriteTimeout, c.StreamHeartbeat = timeout, timeout, heartbeatInterval
	})
	waitForOpenStreams := func(streams float64) {
		testenv.WaitUntil(t, fmt.Sprint(streams, " open streams"), func() bool { return n.SumMetric("hongbao_streams_open") == streams })
	}
	longLived := openStream(n.Client, "/v1/accounts/bob", "")
	var expiring *eventStream
	testenv.WaitUntil(t, "a stream to open with a token that is valid only for the clock leeway", func() bool {
		expiring, _ = tryOpenStream(n.WithCredential(signToken("bob", 0)), "/v1/accounts/bob", "")
		return expiring != nil
	})

	// Small segments and a small window keep the kernel from buffering megabytes for this reader.
	id := writer.SendPacket("alice", "equal", 2000, 2000)
	stalled, err := (&net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			require.NoError(t, syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 536))
			require.NoError(t, syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 2048))
		})
	}}).Dial("tcp", strings.TrimPrefix(n.BaseURL, "http://"))
	require.NoError(t, err)
	defer func() { _ = stalled.Close() }()
	_, err = fmt.Fprintf(stalled, "GET /v1/packets/%s/events HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer %s\r\n\r\n", id, n.Key)
	require.NoError(t, err)
	status, err := bufio.NewReader(stalled).ReadString('\n')
	require.NoError(t, err)
	require.Contains(t, status, "200")
	claimInBulk(writer, id, 0, 1000)
	claimInBulk(writer, id, 1000, 1000)

	require.Empty(t, expiring.readRemaining())
	waitForOpenStreams(1)
	for heartbeatCount := 0; heartbeatCount <= int(timeout/heartbeatInterval); {
		require.True(t, longLived.lines.Scan())
		if longLived.lines.Text() == ": heartbeat" {
			heartbeatCount++
		}
	}
	writer.DepositFunds("bob", 1)
	require.Equal(t, "account.deposited", longLived.readMessage().GetString("type"))

	limitedUser := n.WithCredential(signToken("carol", time.Hour))
	for range 32 {
		openStream(limitedUser, "/v1/accounts/carol", "")
	}
	n.RequireProblem(429, "rate_limited", limitedUser.Get("/v1/accounts/carol/events"))
}
