// Runs a `Kernel` as a managed kernel: requests become calls of its methods.

import Foundation

extension Server {
    /// Offers a kind of kernel. `make` is called for each run, which is ready once that returns.
    public func register(
        _ spec: KernelSpec, _ make: @escaping @Sendable (Launch) async throws -> any Kernel
    ) async throws {
        var spec = spec
        spec.managed = ["execute", "complete", "inspect", "is_complete", "kernel_info", "comm", "interrupt", "shutdown"]
        // Not in a task: busy kernels may have all of Swift's threads, and must still be interrupted.
        let queue = DispatchQueue(label: "Ganymede kernels")
        let runs = Locked([String: KernelRun]())
        try await handle.register(spec.jsonText()) { [handle] callback in
            queue.async {
                switch callback {
                case .start(let id, let launchJSON):
                    guard let launch = handle.readLaunch(launchJSON, of: id) else { return }
                    runs.with { $0.updateValue(KernelRun(handle, launch, make), forKey: id) }?.stop()
                case .send(let id, let channel, let json):
                    runs.with { $0[id] }?.accept(channel, json)
                case .stop(let id):
                    runs.with { $0.removeValue(forKey: id) }?.stop()
                case .release:
                    break
                }
            }
        }
    }
}

final class KernelRun: Sendable {
    private struct State {
        var answering: Task<Message, Never>?
        var prompts: [CheckedContinuation<JSON, Never>] = []
        var isInterrupted = false
        var isStopped = false
    }

    let launch: Launch
    private let handle: Handle
    private let requests: AsyncStream<Message>.Continuation
    private let state = Locked(State())

    init(_ handle: Handle, _ launch: Launch, _ make: @escaping @Sendable (Launch) async throws -> any Kernel) {
        self.handle = handle
        self.launch = launch
        let (stream, requests) = AsyncStream<Message>.makeStream()
        self.requests = requests
        Task.detached { await self.live(stream, make) }
    }

    // From the server

    func accept(_ channel: String, _ json: String) {
        let message: Message
        do {
            message = try Message(jsonText: json)
        } catch {
            let problem = Self.failure(KernelError("BadRequest", "It has text that is not valid Unicode."))
            return channel == "stdin" ? answerPrompts(problem.content) : replyNow(problem, on: channel)
        }
        switch message.type {
        case "input_reply":
            answerPrompts(message.content)
        case "interrupt_request":
            interrupt()
            replyNow(Message("reply"), on: "control")
        case "shutdown_request":
            stop()
        default:
            state.with { $0.isInterrupted = false }
            requests.yield(message)
        }
    }

    func stop() {
        state.with { $0.isStopped = true }
        requests.finish()
        interrupt()
    }

    private func replyNow(_ message: Message, on channel: String) {
        if (try? handle.offer(launch.runID, channel, message.jsonText())) == nil {
            Task { await reply(message, on: channel) }
        }
    }

    private func interrupt() {
        state.with { state in
            state.isInterrupted = true
            return state.answering
        }?.cancel()
        answerPrompts(["ename": "KeyboardInterrupt"])
    }

    private func answerPrompts(_ content: JSON) {
        let prompts = state.with { state in
            defer { state.prompts = [] }
            return state.prompts
        }
        for prompt in prompts { prompt.resume(returning: content) }
    }

    // The run's own task

    private func live(_ stream: AsyncStream<Message>, _ make: @Sendable (Launch) async throws -> any Kernel) async {
        let kernel: any Kernel
        do {
            kernel = try await make(launch)
        } catch {
            let shown = Self.describe(error)
            log("\(shown.name): \(shown.message)")
            return end(.exited)
        }
        for await message in stream where !state.with({ $0.isStopped }) {
            let task = Task {
                do {
                    return Message("reply", try await answer(Request(message: message, run: self), with: kernel))
                } catch {
                    return Self.failure(error)
                }
            }
            let isInterrupted = state.with { state in
                state.answering = task
                return state.isInterrupted
            }
            if isInterrupted { task.cancel() }
            let outcome = await task.value
            state.with { $0.answering = nil }
            await reply(outcome, on: "shell")
        }
        await kernel.close()
        await reply(Message("reply"), on: "control")  // Unless the run is over, a shutdown_request is waiting.
    }

    private func answer(_ request: Request, with kernel: any Kernel) async throws -> JSON {
        let content = request.message.content
        let code = content["code"].string ?? ""
        let word = content["word"].string ?? ""
        switch request.message.type {
        case "execute_request":
            guard let result = try await kernel.execute(code, in: request) else { break }
            try await deliver(Message("execute_result", .object(result.content)), on: "iopub")
        case "complete_request":
            return ["matches": .array(try await kernel.complete(word, in: request).map(JSON.string))]
        case "inspect_request":
            return .object(try await kernel.inspect(word, in: request)?.content ?? [:])
        case "is_complete_request":
            guard let isWhole = try await kernel.isComplete(code, in: request) else { break }
            return ["status": isWhole ? "complete" : "incomplete"]
        case let type:
            guard let kind = CommMessage.Kind(rawValue: type) else { break }
            let comm = Comm(id: content["comm_id"].string ?? "", target: content["target_name"].string ?? "", run: self)
            let message = CommMessage(kind: kind, comm: comm, data: content["data"], buffers: request.message.buffers)
            try await kernel.receive(message, in: request)
        }
        return [:]
    }

    private static func describe(_ error: any Error) -> KernelError {
        switch error {
        case let error as KernelError: error
        case is CancellationError: KernelError("KeyboardInterrupt")
        default: KernelError("\(type(of: error))", (error as? LocalizedError)?.errorDescription ?? "\(error)")
        }
    }

    private static func failure(_ error: any Error) -> Message {
        let shown = describe(error)
        let content: JSON = [
            "status": "error", "ename": .string(shown.name), "evalue": .string(shown.message),
            "traceback": .array(shown.traceback.map(JSON.string)),
        ]
        return Message("reply", content)
    }

    private func reply(_ message: Message, on channel: String) async {
        do {
            try await deliver(message, on: channel)
        } catch {
            _ = try? await deliver(Self.failure(error), on: channel)
        }
    }

    @discardableResult
    private func deliver(_ message: Message, on channel: String) async throws -> Bool {
        try await handle.deliver(launch.runID, channel, message.jsonText())
    }

    // For the kernel

    func publish(_ message: Message) async throws {
        try Task.checkCancellation()
        guard try await deliver(message, on: "iopub") else { throw CancellationError() }
    }

    func ask(_ question: Message) async throws -> String {
        try Task.checkCancellation()
        let answer = await withCheckedContinuation { prompt in
            state.with { $0.prompts.append(prompt) }
            Task {
                let isAsked = try? await deliver(question, on: "stdin")
                if isAsked != true { answerPrompts(["ename": "KeyboardInterrupt"]) }
            }
        }
        guard let name = answer["ename"].string else { return answer["value"].string ?? "" }
        if name == "KeyboardInterrupt" { throw CancellationError() }
        throw KernelError(name, answer["evalue"].string ?? "")
    }

    func log(_ text: String) { handle.log(launch.runID, text) }

    func end(_ ending: Ending) {
        handle.end(launch.runID, ending)
        stop()  // No stop callback follows.
    }
}
