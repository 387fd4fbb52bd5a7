"""Write agents/seeker.onnx: a policy that remembers a goal, and moves towards it."""

from pathlib import Path

import onnx

model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17]>
    seeker (float[agents, 2] goal, float[agents, 2] position, float[agents, 2] memory)
        => (float[agents, 2] move, float[agents, 2] next_memory) {
        next_memory = Add(memory, goal)
        gap = Sub(next_memory, position)
        move = Tanh(gap)
    }""")
onnx.save(model, Path(__file__).parent / "agents/seeker.onnx")
