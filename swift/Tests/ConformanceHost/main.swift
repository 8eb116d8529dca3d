// Serves the kernel that tests/backends/test_managed_conformance.py describes, until stdin ends.

import Foundation
import Ganymede

actor Subject: Kernel {
    private var total = 0

    func execute(_ code: String, in request: Request) async throws -> Output? {
        let parts = code.split(separator: " ", maxSplits: 1).map(String.init)
        let rest = parts.count > 1 ? parts[1] : ""
        switch parts.first {
        case "print": try await request.print(rest)
        case "show": try await request.display(["text/html": .string(rest)])
        case "ask": return Output(try await request.input(rest))
        case "add":
            total += Int(rest) ?? 0
            return "\(total)"
        case "spin":
            try await request.print("spinning")
            while true { try Task.checkCancellation() }
        case "open": _ = try await request.openComm(rest, buffers: [Data([0, 255])])
        case "flood": for number in 0..<(Int(rest) ?? 0) { try await request.print("\(number)") }
        case "lose": request.endRun(.lost)
        default: throw KernelError("Unknown", code)
        }
        return nil
    }

    func complete(_ word: String, in request: Request) -> [String] {
        ["add", "ask", "print"].filter { $0.hasPrefix(word) }
    }

    func inspect(_ word: String, in request: Request) -> Output? {
        word == "add" ? "Adds to the total." : nil
    }

    func receive(_ message: CommMessage, in request: Request) async throws {
        guard message.comm.target == "echo" else { throw KernelError("Unknown", message.comm.target) }
        if message.kind == .message { try await message.comm.send(message.data, buffers: message.buffers) }
    }
}

let settings = try JSONDecoder().decode(Settings.self, from: Data(CommandLine.arguments[2].utf8))
let server = try await Server.start(settings, bundle: URL(fileURLWithPath: CommandLine.arguments[1]))
let spec = KernelSpec(name: "subject", language: "orders", languageInfo: ["version": "1"], banner: "At your service")
try await server.register(spec) { _ in Subject() }
try FileHandle.standardOutput.write(contentsOf: Data("\(server.url)\n".utf8))
while readLine() != nil {}
await server.stop()
