openapi: 3.0.3
info:
  title: hongbao
  version: "1"
  description: |
    Red packets: someone sends money in shares, a crowd races for them, each winner is paid once, and the rest goes back.

    Amounts are integers in minor units (fen), at most 2^53 - 1. Bodies are JSON of at most 1 MiB. Unknown fields and query
    parameters, fractions and out-of-range numbers are rejected, and a rejection moves no money. Every request is safe to repeat.

    Any write can get 503 `unavailable` while its shard is held after lost history. A page of any list may hold fewer items than
    `limit`; only a null `next_cursor` ends a list. A body or response over 8 KiB can get 503 `overloaded` while the node holds
    too many of them, or 429 `rate_limited` while one end user does.
security:
  - bearer: []

paths:
  /healthz:
    get:
      operationId: health
      summary: The process is running
      security: []
      responses:
        "200": { $ref: "#/components/responses/Healthy" }
  /readyz:
    get:
      operationId: ready
      summary: The node can reach Postgres and is not stopping
      security: []
      responses:
        "200": { $ref: "#/components/responses/Healthy" }
        default: { $ref: "#/components/responses/Problem" }
  /openapi.yaml:
    get:
      operationId: openapi
      summary: This document
      security: []
      responses:
        "200":
          description: This document
          content: { application/yaml: { schema: { type: object } } }

  # Accounts
  /v1/accounts/{user_id}:
    parameters: [{ $ref: "#/components/parameters/UserID" }]
    get:
      operationId: getAccount
      summary: A user's balances in one currency
      description: Accounts need no creation. An unused one has zero balances.
      parameters:
        - { $ref: "#/components/parameters/Currency" }
        - { $ref: "#/components/parameters/ConsistencyToken" }
      responses:
        "200":
          description: The account
          content: { application/json: { schema: { $ref: "#/components/schemas/Account" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/accounts/{user_id}/deposits:
    parameters: [{ $ref: "#/components/parameters/UserID" }]
    post:
      operationId: deposit
      summary: Add money that the app has collected
      description: |
        An account's deposits and winnings together may reach 2^53 - 1; past that the answer is `limit_exceeded`.
        The idempotency key `auto` gets `invalid_request`, because two equal deposits can be two payments.
      parameters: [{ $ref: "#/components/parameters/IdempotencyKey" }]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [amount]
              properties:
                amount: { $ref: "#/components/schemas/Amount" }
                currency: { $ref: "#/components/schemas/Currency" }
      responses:
        "201":
          description: The deposit, with the balance that it led to
          headers:
            Consistency-Token: { $ref: "#/components/headers/ConsistencyToken" }
            Idempotent-Replayed: { $ref: "#/components/headers/IdempotentReplayed" }
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [user_id, currency, amount, available]
                properties:
                  user_id: { $ref: "#/components/schemas/UserID" }
                  currency: { $ref: "#/components/schemas/Currency" }
                  amount: { $ref: "#/components/schemas/Amount" }
                  available: { $ref: "#/components/schemas/Balance" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/accounts/{user_id}/freeze:
    parameters: [{ $ref: "#/components/parameters/UserID" }]
    post:
      operationId: freeze
      summary: Freeze an account (admin)
      description: A frozen user cannot send, spend or claim. Deposits and refunds still arrive.
      parameters: [{ $ref: "#/components/parameters/OptionalIdempotencyKey" }]
      requestBody: { $ref: "#/components/requestBodies/Reason" }
      responses:
        "200": { $ref: "#/components/responses/Frozen" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/accounts/{user_id}/unfreeze:
    parameters: [{ $ref: "#/components/parameters/UserID" }]
    post:
      operationId: unfreeze
      summary: Lift a freeze (admin)
      parameters: [{ $ref: "#/components/parameters/OptionalIdempotencyKey" }]
      requestBody: { $ref: "#/components/requestBodies/Reason" }
      responses:
        "200": { $ref: "#/components/responses/Frozen" }
        default: { $ref: "#/components/responses/Problem" }

  # Packets
  /v1/packets:
    post:
      operationId: send
      summary: Send a packet from the sender's balance
      parameters: [{ $ref: "#/components/parameters/IdempotencyKey" }]
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/NewPacket" } } }
      responses:
        "201":
          description: The packet as it was sent
          headers:
            Consistency-Token: { $ref: "#/components/headers/ConsistencyToken" }
            Idempotent-Replayed: { $ref: "#/components/headers/IdempotentReplayed" }
          content: { application/json: { schema: { $ref: "#/components/schemas/Packet" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/packets/{id}:
    parameters: [{ $ref: "#/components/parameters/PacketID" }]
    get:
      operationId: getPacket
      summary: A packet
      parameters: [{ $ref: "#/components/parameters/ConsistencyToken" }]
      responses:
        "200":
          description: The packet
          content: { application/json: { schema: { $ref: "#/components/schemas/Packet" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/packets/{id}/cancel:
    parameters: [{ $ref: "#/components/parameters/PacketID" }]
    post:
      operationId: cancel
      summary: Cancel a packet (admin)
      description: |
        Refunds what is unclaimed, and reverses claims that are not yet deducted. A packet that has ended otherwise
        answers `sold_out` or `expired`.
      requestBody: { $ref: "#/components/requestBodies/Reason" }
      responses:
        "200":
          description: The cancelled packet
          headers:
            Consistency-Token: { $ref: "#/components/headers/ConsistencyToken" }
          content: { application/json: { schema: { $ref: "#/components/schemas/Packet" } } }
        default: { $ref: "#/components/responses/Problem" }

  # Claims
  /v1/packets/{id}/claims:
    parameters: [{ $ref: "#/components/parameters/PacketID" }]
    post:
      operationId: claim
      summary: Claim a share
      description: |
        The response has the amount, and the payout follows. A user has at most one claim on a packet. A frozen account gets 403
        `account_frozen`, and an account over its daily quota or balance cap gets 422 `limit_exceeded`. Neither draws a share.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [user_id]
              properties:
                user_id: { $ref: "#/components/schemas/UserID" }
                passphrase: { $ref: "#/components/schemas/Passphrase" }
                group_id: { $ref: "#/components/schemas/ClaimGroup" }
      responses:
        "201": { $ref: "#/components/responses/Claimed" }
        "200": { $ref: "#/components/responses/Claimed" }
        default: { $ref: "#/components/responses/Problem" }
    get:
      operationId: listClaims
      summary: A packet's claims in the order they were made, reversed ones included
      parameters:
        - { $ref: "#/components/parameters/Limit" }
        - { $ref: "#/components/parameters/Cursor" }
        - { $ref: "#/components/parameters/ConsistencyToken" }
      responses:
        "200":
          description: One page
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [items, next_cursor]
                properties:
                  items: { type: array, items: { $ref: "#/components/schemas/Claim" } }
                  next_cursor: { $ref: "#/components/schemas/NextCursor" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/packets/{id}/claims/{user_id}:
    parameters:
      - { $ref: "#/components/parameters/PacketID" }
      - { $ref: "#/components/parameters/UserID" }
    get:
      operationId: getClaim
      summary: One user's claim
      parameters: [{ $ref: "#/components/parameters/ConsistencyToken" }]
      responses:
        "200":
          description: The claim
          content: { application/json: { schema: { $ref: "#/components/schemas/Claim" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/claims/batch:
    post:
      operationId: claimBatch
      summary: Many claims in one request, each with its own result
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [claims]
              properties:
                claims:
                  type: array
                  minItems: 1
                  maxItems: 1000
                  items:
                    type: object
                    additionalProperties: false
                    required: [packet_id, user_id]
                    properties:
                      packet_id: { $ref: "#/components/schemas/PacketID" }
                      user_id: { $ref: "#/components/schemas/UserID" }
                      passphrase: { $ref: "#/components/schemas/Passphrase" }
                      group_id: { $ref: "#/components/schemas/ClaimGroup" }
      responses:
        "200":
          description: One result for each item, in order. The `Consistency-Token` header covers all that succeeded.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [results]
                properties:
                  results:
                    type: array
                    items:
                      type: object
                      additionalProperties: false
                      required: [status]
                      properties:
                        status: { type: integer, description: The status that a single claim would have had. }
                        claim: { $ref: "#/components/schemas/Claim" }
                        error: { $ref: "#/components/schemas/Problem" }
        default: { $ref: "#/components/responses/Problem" }

  # Grabs
  /v1/packets/{id}/grabs:
    parameters: [{ $ref: "#/components/parameters/PacketID" }]
    post:
      operationId: grab
      summary: Ask whether a claim is worth making
      description: |
        Hands out no more short-lived tickets than there are shares left, and answers a repeat as before. It only thins the
        crowd: the claim decides, with or without a ticket. A user whom the packet is not meant for gets `not_a_recipient`.
        A user gets at most one ticket for a packet. A packet with a passphrase has no tickets.
      parameters: [{ $ref: "#/components/parameters/ConsistencyToken" }]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [user_id]
              properties:
                user_id: { $ref: "#/components/schemas/UserID" }
                group_id: { $ref: "#/components/schemas/ClaimGroup" }
      responses:
        "200":
          description: What the user should do
          content: { application/json: { schema: { $ref: "#/components/schemas/Grab" } } }
        default: { $ref: "#/components/responses/Problem" }

  # Records and coupons
  /v1/accounts/{user_id}/sent:
    parameters: [{ $ref: "#/components/parameters/UserID" }]
    get:
      operationId: listSent
      summary: The packets that a user has sent, as they stand now
      description: Records are read from the log and never lag. A page may be shorter than `limit`; only a null `next_cursor` ends a list.
      parameters:
        - { $ref: "#/components/parameters/Limit" }
        - { $ref: "#/components/parameters/Cursor" }
        - { $ref: "#/components/parameters/Year" }
      responses:
        "200":
          description: One page, newest first
          content: { application/json: { schema: { $ref: "#/components/schemas/PacketPage" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/accounts/{user_id}/received:
    parameters: [{ $ref: "#/components/parameters/UserID" }]
    get:
      operationId: listReceived
      summary: The shares that a user has been paid, as cash or coupons
      parameters:
        - { $ref: "#/components/parameters/Limit" }
        - { $ref: "#/components/parameters/Cursor" }
        - { $ref: "#/components/parameters/Year" }
      responses:
        "200":
          description: One page, newest first
          content: { application/json: { schema: { $ref: "#/components/schemas/ActivityPage" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/accounts/{user_id}/inbox:
    parameters: [{ $ref: "#/components/parameters/UserID" }]
    get:
      operationId: listInbox
      summary: The notices of a user's payouts, paid (`payout.notified`) and undone (`payout.failure_noticed`)
      parameters:
        - { $ref: "#/components/parameters/Limit" }
        - { $ref: "#/components/parameters/Cursor" }
        - { $ref: "#/components/parameters/Year" }
      responses:
        "200":
          description: One page, newest first
          content: { application/json: { schema: { $ref: "#/components/schemas/ActivityPage" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/accounts/{user_id}/statement:
    parameters: [{ $ref: "#/components/parameters/UserID" }]
    get:
      operationId: listStatement
      summary: Every change of a user's available balances, with the balance that it led to
      parameters:
        - { $ref: "#/components/parameters/Limit" }
        - { $ref: "#/components/parameters/Cursor" }
        - { $ref: "#/components/parameters/Year" }
        - { name: currency, in: query, description: Only this currency. By default all., schema: { type: string } }
      responses:
        "200":
          description: One page, newest first
          content: { application/json: { schema: { $ref: "#/components/schemas/StatementLinePage" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/accounts/{user_id}/coupons:
    parameters: [{ $ref: "#/components/parameters/UserID" }]
    get:
      operationId: listCoupons
      summary: The coupons that a user has won, spent and expired ones included
      parameters:
        - { $ref: "#/components/parameters/Limit" }
        - { $ref: "#/components/parameters/Cursor" }
        - { $ref: "#/components/parameters/Year" }
      responses:
        "200":
          description: One page, newest first
          content: { application/json: { schema: { $ref: "#/components/schemas/CouponPage" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/groups/{group_id}/packets:
    parameters: [{ name: group_id, in: path, required: true, description: Percent-encoded., schema: { type: string } }]
    get:
      operationId: listGroupPackets
      summary: The packets that were sent to a group, as they stand now
      parameters:
        - { $ref: "#/components/parameters/Limit" }
        - { $ref: "#/components/parameters/Cursor" }
        - { $ref: "#/components/parameters/Year" }
      responses:
        "200":
          description: One page, newest first
          content: { application/json: { schema: { $ref: "#/components/schemas/PacketPage" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/accounts/{user_id}/totals:
    parameters: [{ $ref: "#/components/parameters/UserID" }]
    get:
      operationId: getTotals
      summary: What a user sent and was paid in one year (by default this one) and currency
      parameters:
        - { $ref: "#/components/parameters/Year" }
        - { $ref: "#/components/parameters/Currency" }
      responses:
        "200":
          description: The totals. Coupons count at face value, and refunds are not taken off.
          content: { application/json: { schema: { $ref: "#/components/schemas/Totals" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/accounts/{user_id}/coupons/{id}:
    parameters:
      - { $ref: "#/components/parameters/UserID" }
      - { $ref: "#/components/parameters/PacketID" }
    get:
      operationId: getCoupon
      summary: The coupon that a user won from a packet
      responses:
        "200":
          description: The coupon
          content: { application/json: { schema: { $ref: "#/components/schemas/Coupon" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/accounts/{user_id}/coupons/{id}/redeem:
    parameters:
      - { $ref: "#/components/parameters/UserID" }
      - { $ref: "#/components/parameters/PacketID" }
    post:
      operationId: redeemCoupon
      summary: Spend a coupon, exactly once
      description: The same `reference` again is a repeat. Another gets `already_redeemed`.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [reference]
              properties:
                reference: { type: string, minLength: 1, maxLength: 255, description: "What it is spent on, such as an order's id." }
      responses:
        "200":
          description: The redeemed coupon
          headers:
            Consistency-Token: { $ref: "#/components/headers/ConsistencyToken" }
            Idempotent-Replayed: { $ref: "#/components/headers/IdempotentReplayed" }
          content: { application/json: { schema: { $ref: "#/components/schemas/Coupon" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/packets/{id}/events:
    parameters: [{ $ref: "#/components/parameters/PacketID" }]
    get:
      operationId: watchPacket
      summary: A packet's claims and its end, as server-sent events
      description: |
        The first message, `ready`, has the id that the stream starts after. Then each message is named by its type, and its
        data is a `PacketUpdate`. Ids rise, but not by one. The stream ends after `packet.finished`.
      parameters:
        - { $ref: "#/components/parameters/LastEventID" }
        - { $ref: "#/components/parameters/After" }
      responses:
        "200":
          description: The stream
          content: { text/event-stream: {} }
        "204": { description: The caller has had the packet's last event. }
        default: { $ref: "#/components/responses/Problem" }
  /v1/accounts/{user_id}/events:
    parameters: [{ $ref: "#/components/parameters/UserID" }]
    get:
      operationId: watchAccount
      summary: What happens to a user's account, as server-sent events
      description: As a packet's stream, but without an end. The data is an `Activity` with the balances that it led to.
      parameters:
        - { $ref: "#/components/parameters/LastEventID" }
        - { $ref: "#/components/parameters/After" }
      responses:
        "200":
          description: The stream
          content: { text/event-stream: {} }
        default: { $ref: "#/components/responses/Problem" }

  # Withdrawals and settlement
  /v1/accounts/{user_id}/withdrawals:
    parameters: [{ $ref: "#/components/parameters/UserID" }]
    post:
      operationId: withdraw
      summary: Withdraw from the available balance
      description: |
        The amount leaves the balance at once, and its fee is fixed. The day's batch pays the net amount. If the channel
        fails it, the whole amount comes back. An amount that is not more than its fee, or is more than 10^12, gets `limit_exceeded`.
      parameters: [{ $ref: "#/components/parameters/IdempotencyKey" }]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [amount, destination]
              properties:
                amount: { $ref: "#/components/schemas/Amount" }
                currency: { $ref: "#/components/schemas/Currency" }
                destination: { $ref: "#/components/schemas/ChannelAccount" }
                holder_name: { $ref: "#/components/schemas/HolderName" }
      responses:
        "201":
          description: The withdrawal as it was made
          headers:
            Consistency-Token: { $ref: "#/components/headers/ConsistencyToken" }
            Idempotent-Replayed: { $ref: "#/components/headers/IdempotentReplayed" }
          content: { application/json: { schema: { $ref: "#/components/schemas/Withdrawal" } } }
        default: { $ref: "#/components/responses/Problem" }
    get:
      operationId: listWithdrawals
      summary: A user's withdrawals, newest first
      parameters: [{ $ref: "#/components/parameters/Limit" }, { $ref: "#/components/parameters/Cursor" }]
      responses:
        "200":
          description: A page
          content: { application/json: { schema: { $ref: "#/components/schemas/Withdrawals" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/accounts/{user_id}/withdrawals/{withdrawal_id}:
    parameters:
      - { $ref: "#/components/parameters/UserID" }
      - { name: withdrawal_id, in: path, required: true, schema: { $ref: "#/components/schemas/WithdrawalID" } }
    get:
      operationId: getWithdrawal
      summary: A withdrawal
      responses:
        "200":
          description: The withdrawal as it stands
          content: { application/json: { schema: { $ref: "#/components/schemas/Withdrawal" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/accounts/{user_id}/destination:
    parameters: [{ $ref: "#/components/parameters/UserID" }]
    put:
      operationId: saveDestination
      summary: Save where the user's winnings are swept to
      description: It is used only if the deployment has turned the sweep on. A frozen account gets `account_frozen`.
      parameters: [{ $ref: "#/components/parameters/OptionalIdempotencyKey" }]
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Destination" } } }
      responses:
        "200":
          description: The destination
          headers:
            Idempotent-Replayed: { $ref: "#/components/headers/IdempotentReplayed" }
          content: { application/json: { schema: { $ref: "#/components/schemas/Destination" } } }
        default: { $ref: "#/components/responses/Problem" }
    get:
      operationId: getDestination
      summary: The saved destination, or `not_found`
      responses:
        "200":
          description: The destination
          content: { application/json: { schema: { $ref: "#/components/schemas/Destination" } } }
        default: { $ref: "#/components/responses/Problem" }
    delete:
      operationId: removeDestination
      summary: Stop sweeping the user's winnings
      parameters: [{ $ref: "#/components/parameters/OptionalIdempotencyKey" }]
      responses:
        "204":
          description: The destination was removed, or there was none
          headers:
            Idempotent-Replayed: { $ref: "#/components/headers/IdempotentReplayed" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/batches:
    get:
      operationId: listBatches
      summary: Settlement batches, newest first (admin, auditor)
      parameters: [{ $ref: "#/components/parameters/Limit" }, { $ref: "#/components/parameters/Cursor" }]
      responses:
        "200":
          description: A page. Each last report has its counts, and an empty list of differences.
          content: { application/json: { schema: { $ref: "#/components/schemas/Batches" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/batches/{batch_id}:
    parameters: [{ name: batch_id, in: path, required: true, schema: { $ref: "#/components/schemas/BatchID" } }]
    get:
      operationId: getBatch
      summary: A batch with its sums and its last ten reports (admin, auditor)
      responses:
        "200":
          description: The batch
          content: { application/json: { schema: { $ref: "#/components/schemas/BatchDetail" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/batches/{batch_id}/withdrawals:
    parameters: [{ name: batch_id, in: path, required: true, schema: { $ref: "#/components/schemas/BatchID" } }]
    get:
      operationId: listBatchWithdrawals
      summary: A batch's withdrawals, in the order of its export (admin, auditor)
      parameters: [{ $ref: "#/components/parameters/Limit" }, { $ref: "#/components/parameters/Cursor" }]
      responses:
        "200":
          description: A page
          content: { application/json: { schema: { $ref: "#/components/schemas/Withdrawals" } } }
        default: { $ref: "#/components/responses/Problem" }

  # Stuck work
  /v1/sagas:
    get:
      operationId: listStuckWork
      summary: Stuck sagas and timers, parked webhooks and parked Kafka records, in order of id (admin, auditor)
      parameters:
        - { name: state, in: query, schema: { type: string, enum: [stuck, parked] } }
        - { name: kind, in: query, schema: { $ref: "#/components/schemas/WorkKind" } }
        - { $ref: "#/components/parameters/Limit" }
        - { $ref: "#/components/parameters/Cursor" }
      responses:
        "200":
          description: One page
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [items, next_cursor]
                properties:
                  items: { type: array, items: { $ref: "#/components/schemas/Work" } }
                  next_cursor: { $ref: "#/components/schemas/NextCursor" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/sagas/retry:
    post:
      operationId: retryParkedWork
      summary: Redrive everything that is parked (admin)
      description: One call takes up to 10,000 messages from each database. Call again while `more` is true.
      requestBody: { $ref: "#/components/requestBodies/Reason" }
      responses:
        "200":
          description: How much was redriven
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [retried, more]
                properties: { retried: { type: integer }, more: { type: boolean } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/sagas/{id}:
    parameters:
      - { name: id, in: path, required: true, description: Percent-encoded., schema: { $ref: "#/components/schemas/WorkID" } }
    get:
      operationId: getWork
      summary: One piece of work, with its claim's events if it has a claim (admin, auditor)
      responses:
        "200":
          description: The work
          content: { application/json: { schema: { $ref: "#/components/schemas/Work" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/sagas/{id}/retry:
    parameters:
      - { name: id, in: path, required: true, description: Percent-encoded., schema: { $ref: "#/components/schemas/WorkID" } }
    post:
      operationId: retryWork
      summary: Redrive one piece of work now (admin)
      description: |
        The caller and the reason go into the log. A payout starts again from its claim and repeats no step. A parked Kafka
        record is cleared, since consumers have read its events from the log.
      requestBody: { $ref: "#/components/requestBodies/Reason" }
      responses:
        "200":
          description: The work was redriven
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [retried, more]
                properties: { retried: { type: integer }, more: { type: boolean } }
        default: { $ref: "#/components/responses/Problem" }

  # Audit
  /v1/audit/packets/{id}:
    parameters: [{ $ref: "#/components/parameters/PacketID" }]
    get:
      operationId: auditPacket
      summary: A packet at an instant, and the timeline that led to it (admin, auditor)
      description: |
        Read from the log. A page holds up to `limit` claims, each with all of its saga's steps and compensations, in order
        of time. Send the first page's `at` with the later ones. The seed is left out until the packet is final.
      parameters:
        - &auditAt
          name: at
          in: query
          description: RFC 3339, or a date for the end of that day in the deployment's time zone. Default now.
          schema: { type: string }
        - { name: user_id, in: query, description: Only this user's claim., schema: { $ref: "#/components/schemas/UserID" } }
        - &auditFormat { name: format, in: query, schema: { type: string, enum: [json, csv], default: json } }
        - { $ref: "#/components/parameters/Limit" }
        - { $ref: "#/components/parameters/Cursor" }
      responses:
        "200":
          description: The state, and one page of the timeline
          headers: &auditHeaders
            Next-Cursor: { description: "With `format=csv`, on every page but the last.", schema: { type: string } }
          content:
            application/json: { schema: { $ref: "#/components/schemas/PacketAudit" } }
            text/csv: { schema: { type: string } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/audit/accounts/{user_id}:
    parameters: [{ $ref: "#/components/parameters/UserID" }]
    get:
      operationId: auditAccount
      summary: An account at an instant, and the timeline that led to it (admin, auditor)
      parameters:
        - *auditAt
        - { name: order, in: query, schema: { type: string, enum: [oldest, newest], default: oldest } }
        - *auditFormat
        - { $ref: "#/components/parameters/Limit" }
        - { $ref: "#/components/parameters/Cursor" }
      responses:
        "200":
          description: The state, and one page of the timeline
          headers: *auditHeaders
          content:
            application/json: { schema: { $ref: "#/components/schemas/AccountAudit" } }
            text/csv: { schema: { type: string } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/audit/verification:
    get:
      operationId: lastVerification
      summary: The result of the last `hongbao audit verify` of the database (admin, auditor)
      responses:
        "200":
          description: "`last` is null if none has run"
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [last]
                properties:
                  last: { $ref: "#/components/schemas/Verification" }
        default: { $ref: "#/components/responses/Problem" }

  # Load and status
  /v1/status:
    get:
      operationId: getStatus
      summary: The answering node's levels, totals and latencies, and the cluster's lag (admin, auditor)
      responses:
        "200":
          description: The status
          content: { application/json: { schema: { $ref: "#/components/schemas/Status" } } }
        default: { $ref: "#/components/responses/Problem" }
  /v1/degradation:
    get:
      operationId: getDegradation
      summary: The degradation levels on the answering node (admin, auditor)
      responses:
        "200":
          description: The levels
          content: { application/json: { schema: { $ref: "#/components/schemas/Degradation" } } }
        default: { $ref: "#/components/responses/Problem" }
    post:
      operationId: setDegradation
      summary: Hold a level on or off on every node, or leave it to its signal (admin)
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [level, mode, reason]
              properties:
                level: { type: integer, minimum: 1, maximum: 3 }
                mode: { $ref: "#/components/schemas/DegradationMode" }
                reason: { type: string, minLength: 1, maxLength: 512 }
      responses:
        "200":
          description: The levels. Other nodes follow within a second.
          headers:
            Consistency-Token: { $ref: "#/components/headers/ConsistencyToken" }
          content: { application/json: { schema: { $ref: "#/components/schemas/Degradation" } } }
        default: { $ref: "#/components/responses/Problem" }

components:
  securitySchemes:
    bearer:
      type: http
      scheme: bearer
      description: An API key (role app, admin or auditor), or an end user's JWT, who acts and reads only as themselves.

  parameters:
    UserID:
      { name: user_id, in: path, required: true, description: Percent-encoded., schema: { $ref: "#/components/schemas/UserID" } }
    PacketID: { name: id, in: path, required: true, schema: { $ref: "#/components/schemas/PacketID" } }
    Currency: { name: currency, in: query, schema: { $ref: "#/components/schemas/Currency" } }
    Limit: { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 1000, default: 100 } }
    Cursor: { name: cursor, in: query, description: The previous page's `next_cursor`., schema: { type: string } }
    Year: { name: year, in: query, description: In the deployment's time zone., schema: { type: integer, minimum: 1, maximum: 9999 } }
    LastEventID:
      { name: Last-Event-ID, in: header, description: "Resume after this event. 0 is before the first; the default is now.", schema: { type: string } }
    After: { name: after, in: query, description: "`Last-Event-ID` for a first request that cannot set it.", schema: { type: string } }
    ConsistencyToken:
      name: Consistency-Token
      in: header
      description: Tokens from commands' responses, joined by commas. The read sees those commands.
      schema: { type: string }
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      required: true
      description: |
        Up to 255 bytes, scoped to the account and the operation. The IETF quoted form `"pay-1"` and the bare form `pay-1` are
        one key. A success is stored permanently: the same request gets the first response with `Idempotent-Replayed`, and a
        different request gets 422 `idempotency_key_reused`.

        A rejection that depends on ledger state, such as `insufficient_funds`, is stored with its key for 7 days and replayed
        with `Idempotent-Replayed`, so a new attempt needs a new key. A malformed request and a 401, 429 or 5xx response are not stored.

        With the key `auto`, an equal request counts as a retry for five minutes after the first succeeded. Deposits reject `auto`.
      schema: { type: string, minLength: 1 }
    OptionalIdempotencyKey:
      name: Idempotency-Key
      in: header
      description: |
        Up to 255 bytes, bare or in the IETF quoted form, scoped to the account and the operation. A retry with the same key gets
        the first response with `Idempotent-Replayed` and changes nothing, so a delayed retry cannot overwrite a later request.
        A different request with the same key gets 422 `idempotency_key_reused`.
      schema: { type: string, minLength: 1 }

  headers:
    ConsistencyToken: { required: true, description: Send it with a read to see this command., schema: { type: string } }
    IdempotentReplayed: { description: Present when this is the answer to an earlier request., schema: { type: string, enum: ["true"] } }

  requestBodies:
    Reason:
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [reason]
            properties:
              reason: { type: string, minLength: 1, maxLength: 512, description: Goes into the log with the caller's name. }

  responses:
    Healthy:
      description: All is well
      content:
        application/json:
          schema: { type: object, required: [status], properties: { status: { type: string, enum: [ok] } } }
    Problem:
      description: A rejection. 429 and 503 come with `Retry-After`.
      headers:
        Idempotent-Replayed: { $ref: "#/components/headers/IdempotentReplayed" }
        Retry-After: { schema: { type: integer } }
      content: { application/problem+json: { schema: { $ref: "#/components/schemas/Problem" } } }
    Claimed:
      description: The claim, with 201 the first time and 200 after that
      headers:
        Consistency-Token: { $ref: "#/components/headers/ConsistencyToken" }
      content: { application/json: { schema: { $ref: "#/components/schemas/Claim" } } }
    Frozen:
      description: The state that this request set
      headers:
        Idempotent-Replayed: { $ref: "#/components/headers/IdempotentReplayed" }
        Consistency-Token: { $ref: "#/components/headers/ConsistencyToken" }
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [user_id, frozen]
            properties:
              user_id: { $ref: "#/components/schemas/UserID" }
              frozen: { type: boolean }

  schemas:
    UserID:
      type: string
      minLength: 1
      maxLength: 128
      description: 1 to 128 bytes of UTF-8 without control characters, compared exactly. A new account cannot be named `.` or `..`.
    PacketID: { type: string, pattern: "^RP_[1-9][0-9]{0,18}$" }
    Currency: { type: string, default: CNY, description: One that the deployment lists. }
    Amount: { type: integer, format: int64, minimum: 1, maximum: 9007199254740991 }
    Balance: { type: integer, format: int64, minimum: 0, maximum: 9007199254740991 }
    Time: { type: string, format: date-time }
    NextCursor: { type: string, nullable: true, description: Null on the last page. }
    Passphrase:
      type: string
      maxLength: 128
      description: Compared after Unicode NFKC and case folding, ignoring invisible characters, look-alike punctuation and extra spaces. Never stored or shown.
    ClaimGroup: { type: string, description: "If given, a packet of any other group answers `not_a_recipient`." }

    Problem:
      type: object
      additionalProperties: false
      required: [title, status, code, detail]
      properties:
        title: { type: string }
        status: { type: integer }
        detail: { type: string, description: Names the field and the cause. }
        retry_after: { type: integer, description: "With `rate_limited`: the seconds to wait, as in `Retry-After`." }
        code:
          type: string
          description: |
            | Status | Codes |
            |---|---|
            | 400 | `invalid_request`, `idempotency_key_required` |
            | 401 | `unauthenticated` |
            | 403 | `forbidden`, `not_a_recipient`, `wrong_passphrase`, `account_frozen` |
            | 404 | `not_found` |
            | 409 | `sold_out`, `not_started`, `already_redeemed` |
            | 410 | `expired`, `cancelled` |
            | 413 | `too_large` |
            | 422 | `insufficient_funds`, `invalid_split`, `limit_exceeded`, `idempotency_key_reused` |
            | 429 | `rate_limited` |
            | 500 | `internal` |
            | 503 | `overloaded`, `unavailable`; `outcome_unknown`, after which only repeating the request tells what happened |
          enum:
            [invalid_request, idempotency_key_required, unauthenticated, forbidden, not_a_recipient, wrong_passphrase,
             account_frozen, not_found, sold_out, not_started, already_redeemed, expired, cancelled, too_large,
             insufficient_funds, invalid_split, limit_exceeded, idempotency_key_reused, rate_limited, internal, overloaded,
             unavailable, outcome_unknown]

    # Accounts
    Reserved:
      allOf: [{ $ref: "#/components/schemas/Balance" }]
      description: >-
        The total of the withdrawals that a restore or a failover lost and that have not been repeated. It is omitted when it is 0.
        Sends and new withdrawals can spend only `available` minus `reserved`. It can exceed `available`.
    Account:
      type: object
      additionalProperties: false
      required: [user_id, currency, available, pending, coupons, frozen]
      properties:
        user_id: { $ref: "#/components/schemas/UserID" }
        currency: { $ref: "#/components/schemas/Currency" }
        available: { $ref: "#/components/schemas/Balance" }
        pending: { allOf: [{ $ref: "#/components/schemas/Balance" }], description: "Won, with the payout still running." }
        coupons: { allOf: [{ $ref: "#/components/schemas/Balance" }], description: The face value of unspent coupons. }
        reserved: { $ref: "#/components/schemas/Reserved" }
        frozen: { type: boolean }

    # Packets
    NewPacket:
      type: object
      additionalProperties: false
      required: [sender_id, kind, amount, count]
      properties:
        sender_id: { $ref: "#/components/schemas/UserID" }
        kind: { type: string, enum: [lucky, equal] }
        amount: { allOf: [{ $ref: "#/components/schemas/Amount" }], description: "The total. By default a share is at most 20,000." }
        count: { type: integer, minimum: 1, maximum: 1000000 }
        currency: { $ref: "#/components/schemas/Currency" }
        message: { type: string, maxLength: 128 }
        cover: { type: string, maxLength: 512, description: The app's own name or URL for the packet's look. }
        metadata: { type: object, maxProperties: 16, additionalProperties: { type: string, maxLength: 512 }, description: Keys have up to 64 bytes. }
        starts_at: { allOf: [{ $ref: "#/components/schemas/Time" }], description: Up to 366 days ahead. }
        ttl_seconds: { type: integer, minimum: 1, maximum: 31622400, default: 86400, description: Counted from the start. }
        group_id: { type: string, maxLength: 128 }
        recipients:
          { type: array, minItems: 1, maxItems: 1000, uniqueItems: true, items: { $ref: "#/components/schemas/UserID" }, description: Only these users may claim. }
        public:
          type: boolean
          default: false
          description: |
            Any end-user token may see, grab and claim the packet, and read its claims and events. Invalid with `recipients` or
            `group_id`. A packet with none of the three is closed to every end-user token but the sender's. API keys are unaffected.
        passphrase: { $ref: "#/components/schemas/Passphrase" }
        prize: { type: string, enum: [cash, coupon], default: cash }
        coupon_ttl_seconds: { type: integer, minimum: 1, maximum: 31622400, description: "How long a won coupon lasts; 30 days by default." }
    Packet:
      type: object
      additionalProperties: false
      required:
        [id, sender_id, kind, currency, amount, count, message, prize, ttl_seconds, has_passphrase, max_share, status, claimed_count,
         claimed_amount, paid_count, refunded_amount, luckiest_user_id, emptied_in_ms, created_at, expires_at, seed_hash, seed]
      properties:
        id: { $ref: "#/components/schemas/PacketID" }
        sender_id: { $ref: "#/components/schemas/UserID" }
        kind: { type: string, enum: [lucky, equal] }
        currency: { $ref: "#/components/schemas/Currency" }
        amount: { $ref: "#/components/schemas/Amount" }
        count: { type: integer }
        message: { type: string }
        cover: { type: string }
        metadata: { type: object, additionalProperties: { type: string } }
        group_id: { type: string }
        recipients: { type: array, items: { $ref: "#/components/schemas/UserID" } }
        public: { type: boolean, description: Present if true. }
        has_passphrase: { type: boolean }
        prize: { type: string, enum: [cash, coupon] }
        coupon_ttl_seconds: { type: integer }
        ttl_seconds: { type: integer }
        max_share: { $ref: "#/components/schemas/Amount" }
        status: { type: string, enum: [open, sold_out, expired, cancelled], description: A reversed claim can reopen a sold-out packet. }
        claimed_count: { type: integer, description: Without reversed claims. }
        claimed_amount: { $ref: "#/components/schemas/Balance" }
        paid_count: { type: integer }
        refunded_amount: { $ref: "#/components/schemas/Balance" }
        luckiest_user_id: { type: string, nullable: true, description: The largest share of a fully paid lucky packet; the earlier claim wins a tie. }
        emptied_in_ms: { type: integer, nullable: true, description: From the start to the claim of the last share. }
        created_at: { $ref: "#/components/schemas/Time" }
        starts_at: { $ref: "#/components/schemas/Time" }
        expires_at: { $ref: "#/components/schemas/Time" }
        seed_hash: { type: string, pattern: "^[0-9a-f]{64}$", description: SHA-256 of the seed's 32 bytes. }
        seed: { type: string, nullable: true, pattern: "^[0-9a-f]{64}$", description: Shown once the packet is final. }

    # Claims
    Claim:
      type: object
      additionalProperties: false
      required: [packet_id, user_id, currency, amount, status, draw, claimed_at]
      properties:
        packet_id: { $ref: "#/components/schemas/PacketID" }
        user_id: { $ref: "#/components/schemas/UserID" }
        currency: { $ref: "#/components/schemas/Currency" }
        amount: { $ref: "#/components/schemas/Amount" }
        status: { type: string, enum: [pending, paid, reversed] }
        reason:
          type: string
          description: Why it was reversed.
          enum: [account_frozen, daily_quota_exceeded, packet_cancelled, balance_cap_exceeded, issuer_refused, app_rejected, undone_before_step]
        draw: { type: integer, minimum: 1, description: The claim's place in the packet. }
        claimed_at: { $ref: "#/components/schemas/Time" }

    # Grabs
    Grab:
      type: object
      additionalProperties: false
      required: [result]
      properties:
        result:
          type: string
          enum: [go, wait, claimed, sold_out, expired]
          description: |
            `go`: claim now. `wait`: others hold the tickets, the packet has not started, or claiming is paused. `claimed`: the user has a claim.
            `sold_out`: every share is claimed. `expired`: the packet has expired or was cancelled.

    # Records and coupons
    Activity:
      type: object
      additionalProperties: false
      required: [id, type, at]
      properties:
        id: { type: string, description: The same in every list and in the user's stream. }
        type: { type: string, description: "The event's type, such as `account.deposited` or `payout.notified`." }
        at: { $ref: "#/components/schemas/Time" }
        packet_id: { $ref: "#/components/schemas/PacketID" }
        withdrawal_id: { type: string }
        currency: { $ref: "#/components/schemas/Currency" }
        amount: { $ref: "#/components/schemas/Amount" }
        sender_id: { $ref: "#/components/schemas/UserID" }
        coupon_expires_at: { allOf: [{ $ref: "#/components/schemas/Time" }], description: Present if the prize is a coupon. }
        reason: { type: string, description: Why a payout was undone. }
        change: { type: integer, format: int64, description: "In a statement: what the available balance gained or, if negative, lost." }
        available: { allOf: [{ $ref: "#/components/schemas/Balance" }], description: "In a statement and a stream: the balance after the event." }
        coupons: { allOf: [{ $ref: "#/components/schemas/Balance" }], description: "In a stream: the face value of unspent coupons after the event." }
    StatementLine:
      allOf: [{ $ref: "#/components/schemas/Activity" }, { required: [currency, change, available] }]
    Totals:
      type: object
      additionalProperties: false
      required: [year, currency, sent_count, sent_amount, received_count, received_amount]
      properties:
        year: { type: integer }
        currency: { $ref: "#/components/schemas/Currency" }
        sent_count: { type: integer }
        sent_amount: { type: integer, format: int64 }
        received_count: { type: integer }
        received_amount: { $ref: "#/components/schemas/Balance" }
    Coupon:
      type: object
      additionalProperties: false
      required: [packet_id, user_id, currency, amount, sender_id, status, expires_at]
      properties:
        packet_id: { $ref: "#/components/schemas/PacketID" }
        user_id: { $ref: "#/components/schemas/UserID" }
        currency: { $ref: "#/components/schemas/Currency" }
        amount: { $ref: "#/components/schemas/Amount" }
        sender_id: { $ref: "#/components/schemas/UserID" }
        status: { type: string, enum: [active, redeemed, expired] }
        expires_at: { $ref: "#/components/schemas/Time" }
        reference: { type: string, description: What it was redeemed for. }
    PacketUpdate:
      type: object
      additionalProperties: false
      required: [id, type, at, claimed_count, claimed_amount, paid_count, refunded_amount]
      properties:
        id: { type: string }
        type: { type: string, enum: [share.claimed, claim.paid, claim.reversed, packet.closed, packet.finished] }
        at: { $ref: "#/components/schemas/Time" }
        claim: { $ref: "#/components/schemas/Claim" }
        claimed_count: { type: integer }
        claimed_amount: { $ref: "#/components/schemas/Balance" }
        paid_count: { type: integer }
        refunded_amount: { $ref: "#/components/schemas/Balance" }
        status: { type: string, enum: [sold_out, expired, cancelled], description: With `packet.closed` and `packet.finished`. }
        luckiest_user_id: { type: string, description: With `packet.finished`. }
        seed: { type: string, description: With `packet.finished`. }
    PacketPage:
      type: object
      additionalProperties: false
      required: [items, next_cursor]
      properties:
        items: { type: array, items: { $ref: "#/components/schemas/Packet" } }
        next_cursor: { $ref: "#/components/schemas/NextCursor" }
    ActivityPage:
      type: object
      additionalProperties: false
      required: [items, next_cursor]
      properties:
        items: { type: array, items: { $ref: "#/components/schemas/Activity" } }
        next_cursor: { $ref: "#/components/schemas/NextCursor" }
    StatementLinePage:
      type: object
      additionalProperties: false
      required: [items, next_cursor]
      properties:
        items: { type: array, items: { $ref: "#/components/schemas/StatementLine" } }
        next_cursor: { $ref: "#/components/schemas/NextCursor" }
    CouponPage:
      type: object
      additionalProperties: false
      required: [items, next_cursor]
      properties:
        items: { type: array, items: { $ref: "#/components/schemas/Coupon" } }
        next_cursor: { $ref: "#/components/schemas/NextCursor" }

    # Withdrawals and settlement
    WithdrawalID:
      type: string
      pattern: "^WD_[1-9][0-9]{0,18}$"
      description: Also the transfer number at the channel. It has up to 19 digits and does not encode time; sort by `created_at`.
    BatchID: { type: string, pattern: "^BT_[0-9]{8}_[1-9][0-9]*$" }
    Channel: { type: string, enum: [http, file] }
    ChannelAccount:
      type: string
      minLength: 1
      maxLength: 128
      description: |
        The account at the payment channel, such as a card number. The auditor role reads a masked value. Withdrawal events and
        webhooks carry the masked value, with `destination_ref` and `requested_at`.
    HolderName: { type: string, maxLength: 256, description: "The name on that account, masked wherever the account is." }
    Destination:
      type: object
      additionalProperties: false
      required: [destination]
      properties:
        destination: { $ref: "#/components/schemas/ChannelAccount" }
        holder_name: { $ref: "#/components/schemas/HolderName" }
    Withdrawal:
      type: object
      additionalProperties: false
      description: amount = net + fee, and fee = platform_fee + channel_fee.
      required: [id, withdrawal_id, user_id, currency, amount, net, fee, platform_fee, channel_fee, destination, status, created_at]
      properties:
        id: { $ref: "#/components/schemas/WithdrawalID" }
        withdrawal_id: { allOf: [{ $ref: "#/components/schemas/WithdrawalID" }], description: "The id again, under its name in events and webhooks." }
        user_id: { $ref: "#/components/schemas/UserID" }
        currency: { $ref: "#/components/schemas/Currency" }
        amount: { $ref: "#/components/schemas/Amount" }
        net: { $ref: "#/components/schemas/Amount" }
        fee: { $ref: "#/components/schemas/Balance" }
        platform_fee: { $ref: "#/components/schemas/Balance" }
        channel_fee: { $ref: "#/components/schemas/Balance" }
        destination: { $ref: "#/components/schemas/ChannelAccount" }
        holder_name: { $ref: "#/components/schemas/HolderName" }
        status:
          type: string
          enum: [pending, processing, paid, failed]
          description: Pending until it is in a batch, then processing until the channel's answer is known.
        batch_id: { $ref: "#/components/schemas/BatchID" }
        channel: { $ref: "#/components/schemas/Channel" }
        reference: { type: string, description: The channel's own number for a paid transfer. }
        reason: { type: string, description: Why the channel failed it. }
        created_at: { $ref: "#/components/schemas/Time" }
    Withdrawals:
      type: object
      additionalProperties: false
      required: [items, next_cursor]
      properties:
        items: { type: array, items: { $ref: "#/components/schemas/Withdrawal" } }
        next_cursor: { $ref: "#/components/schemas/NextCursor" }
    BatchTotals:
      type: array
      description: Sums of withdrawals, one for each currency.
      items:
        type: object
        additionalProperties: false
        required: [currency, count, amount, net, platform_fee, channel_fee]
        properties:
          currency: { $ref: "#/components/schemas/Currency" }
          count: { type: integer }
          amount: { type: integer, format: int64 }
          net: { type: integer, format: int64 }
          platform_fee: { type: integer, format: int64 }
          channel_fee: { type: integer, format: int64 }
    Batch:
      type: object
      required: [id, day, channel, status, opened_at, until, count, paid_count, failed_count, open_count, totals, exported_at, reconciliation]
      properties:
        id: { $ref: "#/components/schemas/BatchID" }
        day: { type: string, format: date }
        channel: { $ref: "#/components/schemas/Channel" }
        status: { type: string, enum: [building, paying, settled], description: Count and totals are known once it is no longer building. }
        opened_at: { $ref: "#/components/schemas/Time" }
        until: { type: string, format: date-time, description: "The cut-off, or the time of an early run." }
        count: { type: integer }
        paid_count: { type: integer }
        failed_count: { type: integer }
        open_count: { type: integer }
        totals: { $ref: "#/components/schemas/BatchTotals" }
        exported_at: { type: string, format: date-time, nullable: true, description: The last export. }
        reconciliation: { allOf: [{ $ref: "#/components/schemas/Reconciliation" }], nullable: true, description: The last report. }
    Batches:
      type: object
      additionalProperties: false
      required: [items, next_cursor]
      properties:
        items: { type: array, items: { $ref: "#/components/schemas/Batch" } }
        next_cursor: { $ref: "#/components/schemas/NextCursor" }
    BatchDetail:
      allOf:
        - { $ref: "#/components/schemas/Batch" }
        - type: object
          required: [paid_totals, failed_totals, reconciliations]
          properties:
            paid_totals: { $ref: "#/components/schemas/BatchTotals" }
            failed_totals: { $ref: "#/components/schemas/BatchTotals" }
            reconciliations: { type: array, description: Newest first., items: { $ref: "#/components/schemas/Reconciliation" } }
    Reconciliation:
      type: object
      additionalProperties: false
      required: [at, actor, file, sha256, rows, matched, counts, differences]
      properties:
        at: { $ref: "#/components/schemas/Time" }
        actor: { type: string }
        file: { type: string }
        sha256: { type: string }
        rows: { type: integer, description: The statement's rows that belong to this batch or to none. }
        matched: { type: integer }
        counts: { type: object, additionalProperties: { type: integer }, description: Differences by kind; empty if there are none. }
        differences:
          type: array
          description: The first 200.
          items:
            type: object
            additionalProperties: false
            required: [kind, transfer_no]
            properties:
              kind: { type: string, enum: [missing_in_log, missing_in_statement, duplicated, amount, status, fee] }
              transfer_no: { type: string }
              sheet: { type: string }
              row: { type: integer }
              log: { type: string, description: What the log says. }
              statement: { type: string, description: What the statement says. }

    # Stuck work
    WorkID:
      type: string
      description: An id from the list, or `payout/PACKET_ID/USER_ID` for any claim.
    WorkKind: { type: string, enum: [payout, payout_issuer, payout_notify, webhook, packet_expiry, coupon_expiry, transfer, record] }
    Work:
      type: object
      additionalProperties: false
      required: [id, kind, state, attempts, cause, created_at]
      properties:
        id: { $ref: "#/components/schemas/WorkID" }
        kind: { $ref: "#/components/schemas/WorkKind" }
        state:
          type: string
          enum: [waiting, stuck, parked, done]
          description: Stuck work has failed and is retried by itself. Parked work waits for an operator.
        attempts: { type: integer }
        cause: { type: string, description: Why the last attempt failed. }
        created_at: { type: string, format: date-time }
        next_attempt_at: { type: string, format: date-time }
        trace_id: { type: string }
        payload: { description: "Not in lists. The task's JSON, or a Kafka record's first 64 KiB in base64." }
        events:
          type: array
          description: Not in lists. The claim's events in order of time.
          items:
            type: object
            required: [shard, position, at, type, actor, data]
            properties:
              shard: { type: integer }
              position: { type: integer }
              at: { type: string, format: date-time }
              type: { type: string }
              actor: { type: string }
              data: { type: object }

    # Audit
    Holding:
      type: string
      enum: [deposits, available, packets, in_flight, pending, coupons, redeemed, withdrawing, withdrawn, platform_fees, channel_fees]
    TimelineEntry:
      type: object
      additionalProperties: false
      required: [at, type, amount, actor, trace_id, event_id, shard, position, stream, data, after]
      properties:
        at: { $ref: "#/components/schemas/Time" }
        type: { type: string, description: "The event's type, such as `share.claimed`." }
        packet_id: { $ref: "#/components/schemas/PacketID" }
        withdrawal_id: { type: string }
        user_id: { $ref: "#/components/schemas/UserID" }
        currency: { $ref: "#/components/schemas/Currency" }
        amount: { $ref: "#/components/schemas/Balance" }
        from: { allOf: [{ $ref: "#/components/schemas/Holding" }], description: "With `to`, if the event moves its amount." }
        to: { $ref: "#/components/schemas/Holding" }
        fees: { allOf: [{ $ref: "#/components/schemas/Amount" }], description: The part of a paid withdrawal that goes to fees. }
        step: { type: string, enum: [reserve, deduct, coupon, notify] }
        outcome: { type: string, enum: [done, refused, undone], description: "Of the step. `undone` is a compensation." }
        reason: { type: string }
        actor: { type: string }
        trace_id: { type: string }
        event_id: { type: string }
        shard: { type: integer }
        position: { type: integer }
        stream: { type: string }
        data: { type: object, description: The fact as it is stored. }
        after: { type: object, description: The stream's state after it. }
    PacketAudit:
      type: object
      additionalProperties: false
      required: [at, state, items, next_cursor]
      properties:
        at: { $ref: "#/components/schemas/Time" }
        items: { type: array, items: { $ref: "#/components/schemas/TimelineEntry" } }
        next_cursor: { $ref: "#/components/schemas/NextCursor" }
        state:
          type: object
          additionalProperties: false
          description: "`amount` is the sum of the unclaimed, in-flight, paid and refunded amounts."
          required:
            [id, sender_id, kind, prize, status, currency, amount, unclaimed_amount, in_flight_amount, paid_amount, refunded_amount,
             count, claimed_count, paid_count, max_share, expires_at, seed_hash]
          properties:
            id: { $ref: "#/components/schemas/PacketID" }
            sender_id: { $ref: "#/components/schemas/UserID" }
            kind: { type: string, enum: [lucky, equal] }
            prize: { type: string, enum: [cash, coupon] }
            status: { type: string, enum: [open, sold_out, expired, cancelled] }
            currency: { $ref: "#/components/schemas/Currency" }
            amount: { $ref: "#/components/schemas/Amount" }
            unclaimed_amount: { $ref: "#/components/schemas/Balance" }
            in_flight_amount: { $ref: "#/components/schemas/Balance" }
            paid_amount: { $ref: "#/components/schemas/Balance" }
            refunded_amount: { $ref: "#/components/schemas/Balance" }
            count: { type: integer }
            claimed_count: { type: integer }
            paid_count: { type: integer }
            max_share: { $ref: "#/components/schemas/Amount" }
            expires_at: { $ref: "#/components/schemas/Time" }
            seed_hash: { type: string }
            seed: { type: string, description: Only once the packet is final. }
    AccountAudit:
      type: object
      additionalProperties: false
      required: [at, state, items, next_cursor]
      properties:
        at: { $ref: "#/components/schemas/Time" }
        items: { type: array, items: { $ref: "#/components/schemas/TimelineEntry" } }
        next_cursor: { $ref: "#/components/schemas/NextCursor" }
        state:
          type: object
          additionalProperties: false
          required: [user_id, frozen, wallets]
          properties:
            user_id: { $ref: "#/components/schemas/UserID" }
            frozen: { type: boolean }
            wallets:
              type: array
              items:
                type: object
                description: Four balances, then five totals since the account's first event.
                additionalProperties: false
                required: [currency, available, pending, coupons, withdrawing, deposited, sent, received, withdrawn, fees]
                properties:
                  currency: { $ref: "#/components/schemas/Currency" }
                  available: { $ref: "#/components/schemas/Balance" }
                  pending: { $ref: "#/components/schemas/Balance" }
                  coupons: { $ref: "#/components/schemas/Balance" }
                  withdrawing: { $ref: "#/components/schemas/Balance" }
                  reserved: { $ref: "#/components/schemas/Reserved" }
                  deposited: { type: integer }
                  sent: { type: integer }
                  received: { type: integer }
                  withdrawn: { type: integer }
                  fees: { type: integer }
    Verification:
      type: object
      nullable: true
      additionalProperties: false
      required:
        [ok, faults, started_at, finished_at, events, accounts, packets, claims, claims_in_flight, steps_past_cut, draws_checked,
         draws_sealed, checkpoints, totals]
      properties:
        ok: { type: boolean }
        faults:
          type: array
          description: At most one for each shard, the earliest first.
          items:
            type: object
            additionalProperties: false
            required: [rule, detail, shard, position]
            properties:
              rule: { type: string }
              detail: { type: string }
              shard: { type: integer }
              position: { type: integer }
              type: { type: string }
              stream: { type: string }
              at: { $ref: "#/components/schemas/Time" }
        started_at: { $ref: "#/components/schemas/Time" }
        finished_at: { $ref: "#/components/schemas/Time" }
        events: { type: integer }
        accounts: { type: integer }
        packets: { type: integer }
        claims: { type: integer }
        claims_in_flight: { type: integer }
        steps_past_cut: { type: integer, description: "Steps made while several databases were being cut, whose cause lay past the cut." }
        draws_checked: { type: integer }
        draws_sealed: { type: integer, description: Always 0 for a database. }
        checkpoints: { type: integer, description: How many the log was held to. }
        signed_until: { type: string, format: date-time, description: When the newest of them was made. No signature covers later events. }
        totals:
          type: array
          description: Empty after a fault. In each currency, deposits equal the sum of the other holdings.
          items:
            type: object
            additionalProperties: false
            required: [currency, holding, amount]
            properties:
              currency: { $ref: "#/components/schemas/Currency" }
              holding: { $ref: "#/components/schemas/Holding" }
              amount: { type: number, description: "A whole number, which may exceed 2^53." }

    # Load and status
    DegradationMode: { type: string, enum: [auto, "on", "off"] }
    Degradation:
      type: object
      required: [level, levels, admission_limit]
      properties:
        level: { type: integer, minimum: 0, maximum: 3, description: "The highest level that is on, or 0." }
        admission_limit: { type: number, description: Claims and sends a second that L3 admits on this node; 0 while it is off. }
        levels:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [level, mode, active, signal, threshold]
            properties:
              level: { type: integer }
              mode: { $ref: "#/components/schemas/DegradationMode" }
              active: { type: boolean }
              signal: { type: number, description: "Requests a second (L1), Redis CPU in percent (L2), payout lag in seconds (L3)." }
              threshold: { type: number }
    Status:
      description: Totals are this node's since `started_at`. A rate is the difference of two answers with the same `started_at`.
      allOf:
        - { $ref: "#/components/schemas/Degradation" }
        - type: object
          required:
            [at, started_at, requests_per_second, success_rate, redis_up, redis_cpu_percent, lag, payout_lag_seconds, claims, payouts,
             claim_latency, payout_latency]
          properties:
            at: { $ref: "#/components/schemas/Time" }
            started_at: { $ref: "#/components/schemas/Time" }
            requests_per_second: { type: number }
            success_rate: { type: number, description: Share of the last minute's claims that were not `failed`. }
            redis_up: { type: boolean }
            redis_cpu_percent: { type: number }
            payout_lag_seconds: { type: number }
            lag:
              type: object
              description: Events of the whole log that each consumer has not passed.
              required: [relay, projections, sagas]
              properties: { relay: { type: integer }, projections: { type: integer }, sagas: { type: integer } }
            claims:
              type: object
              description: "`refused` is a rejection by a rule or a pause; `failed` is any other 5xx."
              required: [won, repeated, sold_out, refused, failed]
              properties:
                { won: { type: integer }, repeated: { type: integer }, sold_out: { type: integer }, refused: { type: integer }, failed: { type: integer } }
            payouts:
              type: object
              description: Zero on a node without the sagas role.
              required: [paid, reversed]
              properties: { paid: { type: integer }, reversed: { type: integer } }
            claim_latency: { $ref: "#/components/schemas/Latency" }
            payout_latency: { $ref: "#/components/schemas/Latency" }
    Latency:
      type: object
      additionalProperties: false
      required: [count, buckets]
      properties:
        count: { type: integer }
        buckets:
          type: array
          description: Each counts all that took at most `le_seconds`.
          items: { type: object, required: [le_seconds, count], properties: { le_seconds: { type: number }, count: { type: integer } } }
