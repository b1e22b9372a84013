package api_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hongbao-ledger/hongbao/api/rpc/hongbaov1"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/ratelimit"
	"github.com/hongbao-ledger/hongbao/internal/tlsfiles"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// retryTransientCall gives unary calls the retries of testnode.Client.
func retryTransientCall(ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	hadUnknownOutcome := false
	err := testenv.RetryTransient(func() error {
		err := invoke(ctx, method, request, response, conn, options...)
		hadUnknownOutcome = hadUnknownOutcome || strings.Contains(describeOutcome(0, err), domain.ErrOutcomeUnknown.Code)
		return err
	})
	message := response.(proto.Message).ProtoReflect()
	if field := message.Descriptor().Fields().ByName("replayed"); hadUnknownOutcome && field != nil {
		message.Clear(field)
	}
	return err
}

func hasTransientFailure(r *pb.ClaimResponse) bool {
	return testenv.IsTransientFailure(r.GetError().GetDetail())
}

func dialNode(t *testing.T, n *testnode.Node, transport credentials.TransportCredentials) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+n.GRPCAddress, grpc.WithTransportCredentials(transport), grpc.WithNoProxy(), grpc.WithUnaryInterceptor(retryTransientCall))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func withBearerToken(t *testing.T, key string) context.Context {
	return metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+key)
}

// describeOutcome returns a call's gRPC code, its error code, and "retry" if it has a retry delay.
func describeOutcome[T any](_ T, err error) string {
	parts := []string{status.Code(err).String()}
	for _, detail := range status.Convert(err).Details() {
		switch d := detail.(type) {
		case *errdetails.ErrorInfo:
			parts = append(parts, d.Reason)
		case *errdetails.RetryInfo:
			parts = append(parts, "retry")
		}
	}
	return strings.Join(parts, " ")
}

// streamClaims sends all requests on one stream, and returns all responses.
func streamClaims(ctx context.Context, t *testing.T, client pb.HongbaoClient, requests ...*pb.ClaimRequest) (responses []*pb.ClaimResponse, err error) {
	stream, err := client.StreamClaims(ctx)
	require.NoError(t, err)
	go func() {
		for _, r := range requests {
			_ = stream.Send(r) // Recv has the error
		}
		_ = stream.CloseSend()
	}()
	for {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return responses, nil
		} else if err != nil {
			return responses, err
		}
		responses = append(responses, response)
	}
}

// A fixture is an API node that serves gRPC, a client, and API keys.
type fixture struct {
	cluster *testnode.Cluster
	node    *testnode.Node
	conn    *grpc.ClientConn
	client  pb.HongbaoClient

	appKey, auditorKey, limitedKey, revocableKey string
}

func newFixture(t *testing.T) *fixture {
	cluster := testnode.New(t)
	cluster.AcceptTokens()
	cluster.Config.GRPCListen, cluster.Config.Roles = "127.0.0.1:0", []string{server.API}
	cluster.Config.RateLimits.User = ratelimit.Limit{Rate: 0.01, Burst: 40}
	cluster.Config.RateLimits.Keys = map[string]ratelimit.Limit{"limited": {Rate: 0.01, Burst: 1}}
	f := &fixture{
		cluster: cluster, appKey: cluster.CreateKey("shop", "app"), auditorKey: cluster.CreateKey("books", "auditor"),
		limitedKey: cluster.CreateKey("limited", "app"), revocableKey: cluster.CreateKey("revocable", "app"),
	}
	f.node = cluster.StartNode()
	f.conn = dialNode(t, f.node, insecure.NewCredentials())
	f.client = pb.NewHongbaoClient(f.conn)
	return f
}

func TestUnaryCalls_DepositSendClaimAndRead(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const sender, winner, traceID = "a/b?c#%2F 张", "../🧧", "4bf92f3577b34da6a3ce929d0e0e4736"
	ctx := metadata.AppendToOutgoingContext(withBearerToken(t, f.appKey), "traceparent", "00-"+traceID+"-00f067aa0ba902b7-01")
	for _, isReplay := range []bool{false, true} {
		deposit, err := f.client.Deposit(ctx, &pb.DepositRequest{IdempotencyKey: "d", UserId: sender, Amount: 1<<53 - 1})
		require.NoError(t, err)
		require.Equal(t, []any{sender, int64(1<<53 - 1), isReplay}, []any{deposit.UserId, deposit.Available, deposit.Replayed})
	}
	start := time.Now().Add(-time.Minute).UTC().Truncate(time.Microsecond)
	sent, err := f.client.Send(ctx, &pb.SendRequest{
		IdempotencyKey: "p", SenderId: sender, Kind: "equal", Amount: 200, Count: 2, Passphrase: "open sesame", TtlSeconds: new(int64(600)),
		Recipients: &pb.Recipients{UserIds: []string{winner, "bob"}}, StartsAt: timestamppb.New(start), Metadata: map[string]string{"k": ""},
	})
	require.NoError(t, err)
	id := sent.Packet.Id
	require.Equal(t, []any{[]string{winner, "bob"}, start, int64(600), true, map[string]string{"k": ""}},
		[]any{sent.Packet.Recipients.UserIds, sent.Packet.StartsAt.AsTime(), sent.Packet.TtlSeconds, sent.Packet.HasPassphrase, sent.Packet.Metadata})
	// The same request over HTTP is a replay.
	replay := f.node.RequireStatus(201, f.node.Post("/v1/packets", testnode.M{
		"sender_id": sender, "kind": "equal", "amount": 200, "count": 2, "passphrase": "open sesame", "ttl_seconds": 600,
		"recipients": []string{winner, "bob"}, "starts_at": start, "metadata": testnode.M{"k": ""},
	}, "Idempotency-Key", "p"))
	require.Equal(t, id, replay.GetString("id"))

	var claimed *pb.ClaimResponse
	for i, user := range []string{winner, "bob", winner} {
		claimed, err = f.client.Claim(ctx, &pb.ClaimRequest{PacketId: id, UserId: user, Passphrase: "open sesame"})
		require.NoError(t, err)
		require.Equal(t, []any{user, int64(100), i == 2}, []any{claimed.Claim.UserId, claimed.Claim.Amount, claimed.Replayed})
	}
	token := claimed.ConsistencyToken
	require.NotEmpty(t, token)
	claim, err := f.client.GetClaim(ctx, &pb.GetClaimRequest{PacketId: id, UserId: winner, ConsistencyToken: token})
	require.NoError(t, err)
	require.True(t, proto.Equal(claimed.Claim, claim))
	packet, err := f.client.GetPacket(ctx, &pb.GetPacketRequest{PacketId: id, ConsistencyToken: token})
	require.NoError(t, err)
	require.Equal(t, "sold_out", packet.Status)
	require.NotNil(t, packet.EmptiedInMs)
	account, err := f.client.GetAccount(ctx, &pb.GetAccountRequest{UserId: sender, Currency: "CNY", ConsistencyToken: token})
	require.NoError(t, err)
	require.EqualValues(t, 1<<53-1-200, account.Available)
	cursor := ""
	for _, user := range []string{winner, "bob"} {
		page, err := f.client.ListClaims(ctx, &pb.ListClaimsRequest{PacketId: id, Limit: 1, Cursor: cursor, ConsistencyToken: token})
		require.NoError(t, err)
		require.Equal(t, user, page.Items[0].UserId)
		cursor = page.NextCursor
	}
	require.Empty(t, cursor)
	for _, e := range f.cluster.ListEvents() {
		if strings.HasPrefix(e.Stream, "account/") || strings.HasPrefix(e.Stream, "packet/") { // not keys or settings
			require.Equal(t, "key:shop "+traceID, e.Actor+" "+e.Trace)
		}
	}
}

func TestErrors_MatchHTTP(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ctx, bob := withBearerToken(t, f.appKey), withBearerToken(t, testnode.NewToken("bob"))
	id := f.node.SendPacket("carol", "equal", 100, 1, testnode.M{"group_id": "family"})
	send := func(change func(*pb.SendRequest)) string {
		r := &pb.SendRequest{IdempotencyKey: "k", SenderId: "pauper", Kind: "lucky", Amount: 10, Count: 1}
		change(r)
		return describeOutcome(f.client.Send(ctx, r))
	}
	unknownField := protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1)
	const invalid, forbidden = "InvalidArgument invalid_request", "PermissionDenied forbidden"
	for i, c := range [][2]string{
		{"Unauthenticated unauthenticated", describeOutcome(f.client.GetPacket(t.Context(), &pb.GetPacketRequest{PacketId: id}))},
		{"Unauthenticated unauthenticated", describeOutcome(streamClaims(withBearerToken(t, "wrong"), t, f.client))},
		{forbidden, describeOutcome(f.client.Deposit(withBearerToken(t, f.auditorKey), &pb.DepositRequest{IdempotencyKey: "k", UserId: "bob", Amount: 1}))},
		{forbidden, describeOutcome(f.client.Deposit(bob, &pb.DepositRequest{IdempotencyKey: "k", UserId: "bob", Amount: 1}))},
		{forbidden, describeOutcome(f.client.GetAccount(bob, &pb.GetAccountRequest{UserId: "carol"}))},
		{forbidden, describeOutcome(streamClaims(bob, t, f.client, &pb.ClaimRequest{PacketId: id, UserId: "bob"}))},
		{"OK", describeOutcome(f.client.GetAccount(bob, &pb.GetAccountRequest{UserId: "bob"}))},
		{"PermissionDenied not_a_recipient", describeOutcome(f.client.Claim(bob, &pb.ClaimRequest{PacketId: id, UserId: "bob"}))},
		{"OK", describeOutcome(f.client.Claim(ctx, &pb.ClaimRequest{PacketId: id, UserId: "dave"}))},
		{"FailedPrecondition sold_out", describeOutcome(f.client.Claim(ctx, &pb.ClaimRequest{PacketId: id, UserId: "erin"}))},
		{"NotFound not_found", describeOutcome(f.client.GetPacket(ctx, &pb.GetPacketRequest{PacketId: "RP_64"}))},
		{invalid, describeOutcome(f.client.GetClaim(ctx, &pb.GetClaimRequest{PacketId: id}))},
		{invalid, describeOutcome(f.client.GetPacket(ctx, &pb.GetPacketRequest{PacketId: id + "/claims"}))},
		{invalid, describeOutcome(f.client.GetPacket(ctx, &pb.GetPacketRequest{PacketId: id, ConsistencyToken: "x"}))},
		{"FailedPrecondition insufficient_funds", send(func(*pb.SendRequest) {})},
		{"InvalidArgument idempotency_key_required", send(func(r *pb.SendRequest) { r.IdempotencyKey = "" })},
		{invalid, send(func(r *pb.SendRequest) { r.Recipients = &pb.Recipients{} })},
		{invalid, send(func(r *pb.SendRequest) { r.TtlSeconds = new(int64(0)) })},
		{invalid, send(func(r *pb.SendRequest) { r.StartsAt = &timestamppb.Timestamp{Seconds: 1 << 60} })},
		{invalid, send(func(r *pb.SendRequest) { r.ProtoReflect().SetUnknown(unknownField) })},
	} {
		require.Equal(t, c[0], c[1], "case %d", i)
	}

	setLevel1 := func(mode string) {
		f.node.RequireStatus(200, f.node.Post("/v1/degradation", testnode.M{"level": 1, "mode": mode, "reason": "a test"}))
	}
	setLevel1("on")
	require.Equal(t, "Unavailable overloaded retry", describeOutcome(f.client.ListClaims(ctx, &pb.ListClaimsRequest{PacketId: id})))
	setLevel1("auto")
}

func TestStreamClaims_RespondsInOrder(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const shares = 1200
	var id string
	var requests []*pb.ClaimRequest
	var responses []*pb.ClaimResponse
	// A retry of single claims would change the order, so a failure repeats all of them on a new packet.
	testenv.WaitUntil(t, "a stream without a transient failure", func() bool {
		id = f.node.SendPacket("frank", "lucky", 10*shares, shares)
		requests = nil
		for i := range shares + 1 {
			requests = append(requests, &pb.ClaimRequest{PacketId: id, UserId: fmt.Sprint(id, "/", i)})
		}
		requests = append(requests, &pb.ClaimRequest{PacketId: id, UserId: strings.Repeat("x", 500_000)}, &pb.ClaimRequest{}, requests[0])
		var err error
		responses, err = streamClaims(withBearerToken(t, f.appKey), t, f.client, requests...)
		require.NoError(t, err)
		return !slices.ContainsFunc(responses, hasTransientFailure)
	})
	require.Len(t, responses, len(requests))
	var total int64
	for i, r := range responses[:shares] {
		require.Equal(t, []any{requests[i].UserId, int64(i + 1), false}, []any{r.Claim.UserId, r.Claim.Draw, r.Replayed})
		total += r.Claim.Amount
	}
	require.EqualValues(t, 10*shares, total)
	rest := responses[shares:]
	require.Equal(t, []string{"sold_out", "invalid_request", "invalid_request"}, []string{rest[0].Error.Code, rest[1].Error.Code, rest[2].Error.Code})
	require.True(t, rest[3].Replayed)
	require.EqualValues(t, shares, f.node.Get("/v1/packets/"+id, "Consistency-Token", rest[3].ConsistencyToken).GetInt("claimed_count"))
	require.Less(t, f.node.SumMetric(`hongbao_http_requests_total{method="POST",route="/v1/claims/batch",status="200"`), float64(shares/2), "claims are batched")
}

func TestStreamClaims_AppliesRateLimitsAndEndsOnRevokedKey(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	// If Redis times out, the node's local bucket admits extra requests, so that round is retried.
	const fallbacks = "hongbao_ratelimit_fallbacks_total"
	var request *pb.ClaimRequest
	testenv.WaitUntil(t, "Redis to decide every request", func() bool {
		id, before := f.node.SendPacket("grace", "equal", 1, 1), f.node.SumMetric(fallbacks)
		request = &pb.ClaimRequest{PacketId: id, UserId: "eager for " + id}
		responses, err := streamClaims(withBearerToken(t, f.appKey), t, f.client, slices.Repeat([]*pb.ClaimRequest{request}, 60)...)
		require.NoError(t, err)
		unaryOutcome := describeOutcome(f.client.Claim(withBearerToken(t, f.appKey), request))
		if f.node.SumMetric(fallbacks) != before || slices.ContainsFunc(responses, hasTransientFailure) {
			return false
		}
		require.NotNil(t, responses[0].Claim)
		require.Equal(t, "rate_limited", responses[59].Error.GetCode())
		require.Equal(t, "ResourceExhausted rate_limited retry", unaryOutcome)
		return true
	})

	// claimUntil streams claims of new users until isExpected accepts a response.
	claimUntil := func(key string, afterFirstClaim func(), isExpected func(*pb.ClaimResponse, error) bool) {
		stream, err := f.client.StreamClaims(withBearerToken(t, key))
		require.NoError(t, err)
		claimCount := 0
		testenv.WaitUntil(t, "the expected response", func() bool {
			claimCount++
			if claimCount == 2 {
				afterFirstClaim()
			}
			require.NoError(t, stream.Send(&pb.ClaimRequest{PacketId: request.PacketId, UserId: fmt.Sprint("late", claimCount)}))
			return isExpected(stream.Recv())
		})
	}
	claimUntil(f.limitedKey, func() {}, func(r *pb.ClaimResponse, err error) bool {
		require.NoError(t, err)
		return strings.Contains(r.Error.Detail, "this key") && r.Error.RetryAfter > 1
	})
	claimUntil(f.revocableKey, func() { f.cluster.RevokeKey("revocable") }, func(_ *pb.ClaimResponse, err error) bool { return status.Code(err) == codes.Unauthenticated })
}

func TestReflection_NeedsNoKey(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	stream, err := grpc_reflection_v1.NewServerReflectionClient(f.conn).ServerReflectionInfo(t.Context())
	require.NoError(t, err)
	require.NoError(t, stream.Send(&grpc_reflection_v1.ServerReflectionRequest{
		MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "hongbao.v1.Hongbao"},
	}))
	found, err := stream.Recv()
	require.NoError(t, err)
	require.NotEmpty(t, found.GetFileDescriptorResponse().GetFileDescriptorProto())
}

func TestTLSServer_TimesOutSlowCallAndDrainsOnShutdown(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	cert := testenv.NewCertificate(t)
	tlsNode := f.cluster.StartNode(func(c *server.Config) {
		var err error
		c.TLS, err = tlsfiles.LoadServerConfig(cert.CertFile, cert.KeyFile, c.Log)
		require.NoError(t, err)
		c.WriteTimeout = 6 * time.Second // above the batch deadline of 5 s
	})
	_, err := grpc_health_v1.NewHealthClient(dialNode(t, tlsNode, insecure.NewCredentials())).Check(t.Context(), nil)
	require.Equal(t, codes.Unavailable, status.Code(err))
	secureConn := dialNode(t, tlsNode, credentials.NewTLS(&tls.Config{RootCAs: cert.Pool}))
	watch, err := grpc_health_v1.NewHealthClient(secureConn).Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	require.NoError(t, err)
	receiveStatus := func() string {
		state, err := watch.Recv()
		require.NoError(t, err)
		return state.Status.String()
	}
	testenv.WaitUntil(t, "the node to serve", func() bool { return receiveStatus() == "SERVING" }) // a probe gives Postgres only a second
	stream, err := pb.NewHongbaoClient(secureConn).StreamClaims(withBearerToken(t, f.appKey))
	require.NoError(t, err)

	stalledCall, err := secureConn.NewStream(withBearerToken(t, f.appKey), &grpc.StreamDesc{ClientStreams: true}, pb.Hongbao_Claim_FullMethodName)
	require.NoError(t, err)
	require.Equal(t, codes.DeadlineExceeded, status.Code(stalledCall.RecvMsg(new(pb.ClaimResponse))))

	id := f.node.SendPacket("heidi", "equal", 100_000, 100_000)
	go func() {
		for i := 0; stream.Send(&pb.ClaimRequest{PacketId: id, UserId: fmt.Sprint("user", i)}) == nil; i++ {
		}
	}()
	var claimCount, failureCount int64
	closed := make(chan error, 1)
	for {
		response, err := stream.Recv()
		if err != nil {
			require.Equal(t, "Unavailable unavailable", describeOutcome(response, err))
			break
		}
		if hasTransientFailure(response) {
			failureCount++
			continue
		}
		require.NotNil(t, response.Claim)
		claimCount++
		if claimCount == 1 {
			go func() { closed <- tlsNode.Close() }()
		}
	}
	require.Equal(t, "NOT_SERVING", receiveStatus())
	require.NoError(t, <-closed)
	committedCount := f.node.Get("/v1/packets/" + id).GetInt("claimed_count")
	require.GreaterOrEqual(t, committedCount, claimCount)
	require.LessOrEqual(t, committedCount, claimCount+failureCount)
}

// A field that is added to HTTP and not to the .proto would be dropped silently.
func TestMessages_HaveEveryHTTPField(t *testing.T) {
	t.Parallel()
	spec := testnode.LoadOpenAPISpec()
	listFields := func(m proto.Message, excluded ...string) (names []string) {
		for i, all := 0, m.ProtoReflect().Descriptor().Fields(); i < all.Len(); i++ {
			if name := string(all.Get(i).Name()); !slices.Contains(excluded, name) {
				names = append(names, name)
			}
		}
		return names
	}
	for schema, message := range map[string]proto.Message{"Account": &pb.Account{}, "Packet": &pb.Packet{}, "Claim": &pb.Claim{}} {
		require.ElementsMatch(t, slices.Collect(maps.Keys(spec.Components.Schemas[schema].Value.Properties)), listFields(message), schema)
	}
	for path, names := range map[string][]string{
		"/v1/packets":                     listFields(&pb.SendRequest{}, "idempotency_key"),
		"/v1/packets/{id}/claims":         listFields(&pb.ClaimRequest{}, "packet_id"),
		"/v1/accounts/{user_id}/deposits": listFields(&pb.DepositRequest{}, "idempotency_key", "user_id"),
	} {
		body := spec.Paths.Value(path).Post.RequestBody.Value.Content["application/json"].Schema.Value
		require.ElementsMatch(t, slices.Collect(maps.Keys(body.Properties)), names, path)
	}
}
