package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/hongbao-ledger/hongbao/client"
)

// check stands for your own handling of errors.
func check[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// connect reads the variables that "hongbao dev" writes to its env file.
func connect() *client.Client {
	return check(client.New(client.Config{URLs: []string{os.Getenv("HONGBAO_URL")}, Key: os.Getenv("HONGBAO_API_KEY")}))
}

func Example() {
	ctx, c := context.Background(), connect()
	check(c.Deposit(ctx, client.DepositRequest{UserID: "alice", Amount: 1000}))
	packet := check(c.Send(ctx, client.SendRequest{SenderID: "alice", Kind: client.Equal, Amount: 600, Count: 2, Message: "恭喜发财"}))

	for _, user := range []string{"bob", "carol", "dave"} {
		switch claim, err := c.Claim(ctx, client.ClaimRequest{PacketID: packet.ID, UserID: user}); {
		case errors.Is(err, client.ErrSoldOut):
			fmt.Println(user, "was too slow")
		case err != nil:
			log.Fatal(err)
		default:
			fmt.Println(user, "won", claim.Amount)
		}
	}
	fmt.Println("alice has", check(c.Account(ctx, "alice", "")).Available)
	// Output:
	// bob won 300
	// carol won 300
	// dave was too slow
	// alice has 400
}

func ExampleClient_Deposit() {
	ctx, c := context.Background(), connect()
	for range 2 {
		d := check(c.Deposit(ctx, client.DepositRequest{IdempotencyKey: "payment-8841", UserID: "erin", Amount: 500}))
		fmt.Println(d.Available, d.Replayed)
	}
	// Output:
	// 500 false
	// 500 true
}

func ExampleClient_ClaimBatch() {
	ctx, c := context.Background(), connect()
	check(c.Deposit(ctx, client.DepositRequest{UserID: "frank", Amount: 200}))
	packet := check(c.Send(ctx, client.SendRequest{SenderID: "frank", Kind: client.Equal, Amount: 200, Count: 2, Passphrase: "Open Sesame"}))

	results := c.ClaimBatch(ctx, []client.ClaimRequest{
		{PacketID: packet.ID, UserID: "grace", Passphrase: "open sesame"},
		{PacketID: packet.ID, UserID: "heidi", Passphrase: "open barley"},
	})
	fmt.Println(results[0].Claim.Amount, errors.Is(results[1].Err, client.ErrWrongPassphrase))
	// Output: 100 true
}

func ExampleClient_Statement() {
	ctx, c := context.Background(), connect()
	check(c.Deposit(ctx, client.DepositRequest{UserID: "ivan", Amount: 900}))
	check(c.Send(ctx, client.SendRequest{SenderID: "ivan", Kind: client.Lucky, Amount: 250, Count: 5}))

	for line, err := range c.Statement("ivan", "CNY").All(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(line.Type, line.Change, line.Available)
	}
	// Output:
	// account.debited -250 650
	// account.deposited 900 900
}

func ExampleClient_WatchPacket() {
	ctx, c := context.Background(), connect()
	check(c.Deposit(ctx, client.DepositRequest{UserID: "judy", Amount: 88}))
	packet := check(c.Send(ctx, client.SendRequest{SenderID: "judy", Kind: client.Lucky, Amount: 88, Count: 1}))

	stream := check(c.WatchPacket(ctx, packet.ID, client.FromNow))
	defer stream.Close()
	check(c.Claim(ctx, client.ClaimRequest{PacketID: packet.ID, UserID: "ken"}))
	for update, err := range stream.All() {
		switch {
		case err != nil:
			log.Fatal(err)
		case update.Claim != nil:
			fmt.Println(update.Type, update.Claim.UserID, update.Claim.Amount)
		default:
			fmt.Println(update.Type, "luckiest:", update.LuckiestUserID)
		}
	}
	// Output:
	// share.claimed ken 88
	// claim.paid ken 88
	// packet.finished luckiest: ken
}

func ExampleClient_Redeem() {
	ctx, c := context.Background(), connect()
	check(c.Deposit(ctx, client.DepositRequest{UserID: "shop", Amount: 500}))
	packet := check(c.Send(ctx, client.SendRequest{SenderID: "shop", Kind: client.Equal, Amount: 500, Count: 1, Prize: client.PrizeCoupon}))
	check(c.Claim(ctx, client.ClaimRequest{PacketID: packet.ID, UserID: "lena"}))

	// The coupon exists once the payout has run.
	for update, err := range check(c.WatchAccount(ctx, "lena", client.FromStart)).All() {
		if check(update, err).Type == "payout.notified" {
			break
		}
	}
	coupon := check(c.Redeem(ctx, "lena", packet.ID, "order-1"))
	_, err := c.Redeem(ctx, "lena", packet.ID, "order-2")
	fmt.Println(coupon.Amount, coupon.Status, errors.Is(err, client.ErrAlreadyRedeemed))
	// Output: 500 redeemed true
}
